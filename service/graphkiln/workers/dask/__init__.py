"""A fleet: tasks through Dask, and its scheduler and workers. One machine imports none of it."""
