"""The built-in classical stages."""
