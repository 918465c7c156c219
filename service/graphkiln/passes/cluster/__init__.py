"""The default path: chooses clusters, lowers each, and replaces it by a compiled call."""
