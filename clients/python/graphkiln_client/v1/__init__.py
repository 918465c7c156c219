"""Messages of the graphkiln.v1 API, generated from protos/ by scripts/generate_protos.py."""
