"""The cluster. `port` says what Sublet needs; `kubernetes` provides it, and `embedded` on `simulated`."""
