"""One rewrite in each file. A pass changes its graph in place."""
