"""What the benchmarks, the fault runs and the tests on the real stack are built from."""
