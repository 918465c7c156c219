"""The clients, their connection to the service, and their cache on the local disk."""
