"""Outside compilation: ops that lie within a cluster, and run on the host."""
