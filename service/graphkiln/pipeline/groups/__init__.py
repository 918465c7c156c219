"""Groups the host ops by the user's line and by cause, with what each costs and what cures it."""
