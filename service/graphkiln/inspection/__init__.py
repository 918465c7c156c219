"""Questions about one function: its signature, its compilability, its IR, and its FunctionDef."""
