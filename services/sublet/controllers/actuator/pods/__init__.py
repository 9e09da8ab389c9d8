"""Reconcilers that act on existing pods, whatever their kind of workload."""
