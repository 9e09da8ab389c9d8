"""Pools whose workers are the replicas of a Deployment."""
