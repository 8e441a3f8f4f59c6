"""Estimates, intervals and significance tests over seeds and test units. docs/reports.md describes the methods."""
