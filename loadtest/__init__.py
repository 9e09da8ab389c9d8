"""Code that exercises Sublet from outside. None of it ships.

benchmarks  Speed and memory, each beside a baseline. docs/reference/figures.md has the results.
faults      Fault runs: seeded ones in virtual time, and real crashes on real servers.
stack       The servers and rigs that the other two are built from, and that tests also use.
"""
