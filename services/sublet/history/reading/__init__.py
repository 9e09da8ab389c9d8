"""Reads events and reports."""
