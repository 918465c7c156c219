"""Runs tasks on many machines, through Dask. One machine imports none of this."""
