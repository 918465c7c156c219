"""What the service and the client have to agree on. It needs the standard library alone."""
