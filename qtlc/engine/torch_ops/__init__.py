"""The executor that runs plans as torch operations, and the input and output transforms that need torch."""
