"""Follows whether each pool's pods can run."""
