"""The code that talks to the outside: Kafka, Kubernetes, queue sources and users' files."""
