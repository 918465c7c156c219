"""Turns requests into tasks for workers, and does each piece of work once."""
