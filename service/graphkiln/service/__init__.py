"""Answers requests from the cache, and has each missing piece of work done once."""
