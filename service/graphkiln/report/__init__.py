"""Describes a rewrite: its clusters, its host ops with their causes and cures, and its drawing."""
