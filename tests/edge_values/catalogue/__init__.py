"""Edge-value cases for every op that the ops' rules let into a cluster."""

from tests.edge_values.catalogue import (
    elementwise,
    indexing,
    layout,
    linear_algebra,
    networks,
    reductions,
    signals,
    sizes,
    variables,
)

FAMILIES = (
    elementwise,
    reductions,
    networks,
    indexing,
    layout,
    sizes,
    linear_algebra,
    signals,
    variables,
)
