"""Decides which policy is in force: validation, tenants' namespaces, delayed deletions and node tokens."""
