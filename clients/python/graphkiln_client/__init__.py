"""The client of the graphkiln compile service."""
