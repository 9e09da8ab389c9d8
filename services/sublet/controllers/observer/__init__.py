"""The observer alone reads Kubernetes. It tells the others what room there is and which workers exist."""
