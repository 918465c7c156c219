"""`kiln.function` and `kiln.keras`: from a call to the program that runs it."""
