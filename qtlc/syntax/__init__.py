"""Parses, formats and highlights QTL source text."""

from qtlc.syntax.parser import parse_expression, parse_spec, read_spec

__all__ = ["parse_expression", "parse_spec", "read_spec"]
