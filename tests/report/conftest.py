"""The tests of reports write real figure files."""

import pytest


@pytest.fixture
def empty_figure_files():
    """Override the suite's fixture of this name with one that does nothing."""
