"""What exercises Sublet from outside. None of it ships.

stack     Kafka and a Kubernetes control plane on loopback
support   what the rest is built from
faults    seeded faults in virtual time
crashes   real faults on the real stack
race      Sublet beside the real HPA, and beside bare calls to Kubernetes

Each of the others is one benchmark, `python -m loadtest.NAME`. docs/figures.md has what they measure.
"""
