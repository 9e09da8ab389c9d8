"""Decides whose capacity is taken. The preemptor controller then serves the notices and evicts.

victims       which workers may be preempted
victim_order  which busy worker goes first
claimable     which of the workers that pools lack are claims
accounts      on whose reservation each claim is made: a team's or a department's
grounds       the pools from which the quota lets a claim take a worker
departments   checks that a victim is borrowed at each department between it and its claimant
inheritance   keeps a claimant from relying on a notice that could not be served in its name
handover      hands a notice on to another claimant
cancellation  cancels the notices, marks and bookings that are no longer justified, needed or possible
spared        keeps a cancelled notice alive until the idle worker that replaces its victim is gone
clearance     lets a notice end in an eviction only while a pod that can run waits for the capacity
late_starts   announces a task that a worker took just as it was removed as idle
"""
