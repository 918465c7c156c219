"""Rewrites a SavedModel into another, through ordinary compile requests."""
