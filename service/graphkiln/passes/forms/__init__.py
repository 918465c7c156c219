"""The last pass of the default path, which says how a cluster is called."""
