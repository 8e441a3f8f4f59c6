"""Expands a study into a graph of distinct tasks, runs the tasks, and collects their results."""
