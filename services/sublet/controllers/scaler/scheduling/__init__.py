"""Adds and removes workers."""
