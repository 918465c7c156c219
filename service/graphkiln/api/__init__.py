"""gRPC and REST over one service object."""
