"""Chooses victims."""
