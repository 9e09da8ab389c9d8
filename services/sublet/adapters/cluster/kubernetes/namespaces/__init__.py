"""The namespaces whose pods are gated because a Pool selects them.

`selection` says which pods those are, `marks` keeps that on the Namespace, and `release` lets the pods go.
"""
