"""A stand-in for the kubelet."""
