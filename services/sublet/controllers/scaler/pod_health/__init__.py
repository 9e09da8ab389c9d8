"""Detects pools whose pods cannot run, so that no worker is evicted for them and no capacity is wasted.

monitor   follows every pool, and applies the two modules below
pool      judges one pool's template by how its pods start
remedies  caps the pods of a failing or refused pool, and removes failed pods so that new ones are tried
"""
