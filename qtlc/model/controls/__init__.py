"""Controls: the ablations and baselines of a cell, which run the same study with one ingredient changed."""
