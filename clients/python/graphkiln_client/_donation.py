"""What the service and a job have to agree on about variables that are updated in place."""

SMALLEST_DONATED_BYTES = 1 << 20
"""No executable empties a smaller variable, so a step that only reads such ones needs no lock."""
