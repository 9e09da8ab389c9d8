"""The simulator's engine, on a cluster into which a test can inject failures."""

from unittest.mock import patch

from loadtest.stack.faulty_cluster import FaultyCluster
from sublet.simulation import cluster_setup
from sublet.simulation.engine import SMALL_WORLD_STEPS


def build_faulty_engine(*args):
    with patch.object(cluster_setup, "SimulatedCluster", FaultyCluster):
        engine = cluster_setup.build_engine(*args)
    engine.step_limit = SMALL_WORLD_STEPS
    return engine
