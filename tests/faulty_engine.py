"""The simulator's engine, on a cluster into which a test can inject failures."""

from unittest.mock import patch

from loadtest.stack.faulty_cluster import FaultyCluster
from sublet.simulation import cluster_setup


def build_faulty_engine(*args):
    with patch.object(cluster_setup, "SimulatedCluster", FaultyCluster):
        return cluster_setup.build_engine(*args)
