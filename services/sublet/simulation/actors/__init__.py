"""Simulated applications."""
