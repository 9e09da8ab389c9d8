"""The code that talks to the outside.

`bus` and `cluster` implement the controllers' interfaces to Kafka and Kubernetes. `sources` reads the depth
of applications' queues, `files` reads users' files, and `display` formats text and HTML for people.
"""
