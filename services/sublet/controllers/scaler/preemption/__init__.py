"""Decides whose capacity is taken. The preemptor controller then serves the notices and evicts.

victims       which workers may be preempted
victim_order  which busy worker goes first
cancellation  cancels the notices, marks and bookings that are no longer justified, needed or possible
spared        keeps a cancelled notice alive until the idle worker that replaces its victim is gone
clearance     lets a notice end in an eviction only while a pod that can run waits for the capacity
late_starts   announces a task that a worker took just as it was removed as idle
"""
