"""The implementations of the public Python names, which the commands also use."""
