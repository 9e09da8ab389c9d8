"""The warmer alone says which placeholders there are: for each Headroom, and after a pod is turned away."""
