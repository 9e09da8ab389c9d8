"""A real Kafka and a real Kubernetes control plane on loopback, with no need of containers or root."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
