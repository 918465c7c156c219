"""The graphkiln service. Its modules are private: use the command, the API or graphkiln_client."""
