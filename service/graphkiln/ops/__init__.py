"""What is known of each op: one record, in the file of its family. `registry` looks them up."""
