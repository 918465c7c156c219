"""What can be known of a graph without running it. No analysis changes what it computes."""
