"""A very large grid on the simulated cluster, beside one that is a tenth of it."""
