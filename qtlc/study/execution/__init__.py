"""Runs the tasks of a study in this process, on local worker processes or on a Dask cluster."""
