"""Fault runs, which check that Sublet keeps its rules while things fail.

simulated  Seeded faults in virtual time: `python -m loadtest.faults --seeds 0:100`.
crashes    Real processes that are killed and frozen: `python -m loadtest.faults.crashes`.
"""
