"""Each mistake is made on the real control plane, beside the chart. No service runs to write a status.

This is a package so that its tests share one Helm release, which is removed before other tests run.
"""
