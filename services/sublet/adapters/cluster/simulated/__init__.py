"""A cluster in memory, with no clock and no I/O, that the contract tests hold to the ways of Kubernetes."""

from sublet.adapters.cluster.simulated.cluster import SimulatedCluster

__all__ = ["SimulatedCluster"]
