"""The parts of choosing a route that need nothing of a function: clock, counts and state."""
