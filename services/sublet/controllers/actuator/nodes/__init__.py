"""Reconcilers that keep nodes for a purpose, with taints or with placeholder pods."""
