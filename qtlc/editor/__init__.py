"""The language server and the generated language reference, which both describe the registered built-ins."""
