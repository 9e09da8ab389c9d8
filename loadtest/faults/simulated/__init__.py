"""Seeded fault runs in virtual time."""
