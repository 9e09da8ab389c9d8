"""Explains what each pool and tenant has."""
