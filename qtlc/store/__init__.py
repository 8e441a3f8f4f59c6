"""Reads and writes results and checkpoints. It does not import torch. docs/formats.md specifies the files."""

from qtlc.atomic import write_atomically
from qtlc.store.outcomes import Evaluation, History
from qtlc.store.results import CorruptionPreview, Failure, Fit, Provenance, Row, StudyResults, TestSet, TunedValues
from qtlc.store.results_io import load_results, save_results
from qtlc.store.results_table import format_csv

__all__ = [
    "CorruptionPreview",
    "Evaluation",
    "Failure",
    "Fit",
    "History",
    "Provenance",
    "Row",
    "StudyResults",
    "TestSet",
    "TunedValues",
    "format_csv",
    "load_results",
    "save_results",
    "write_atomically",
]
