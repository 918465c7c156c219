"""From a request to a rewritten graph, its clusters' StableHLO and a report."""

from graphkiln.pipeline.lowering import Lowered, LoweringCache, specialize
from graphkiln.pipeline.rewrite import ClusterProgram, Rewrite, rewrite

__all__ = ["ClusterProgram", "Lowered", "LoweringCache", "Rewrite", "rewrite", "specialize"]
