"""The builders of the sections of a report. Each returns format-independent blocks, and `outline` orders them."""
