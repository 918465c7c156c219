"""Runs tasks in supervised processes, on this machine or through Dask."""
