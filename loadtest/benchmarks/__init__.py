"""Benchmarks. Run one with `python -m loadtest.benchmarks.NAME`."""
