"""Computes the controllers' metrics from their inputs and outputs, so that no controller has to.

`catalog` lists every metric. `collectors` has one collector for each service with metrics of its own, and
`wiring.py` assigns them. The scaler's collector uses `grids` and `evictions`. `runtime/telemetry` exports.
"""
