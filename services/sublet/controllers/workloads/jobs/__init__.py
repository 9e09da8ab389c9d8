"""Pools that run one Job for each task."""
