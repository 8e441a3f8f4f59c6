"""Parsing, encoding and validation of tables."""
