"""The graph that passes work on, the facts of its tensors, and ways to walk, edit and check it."""
