"""What the observer reports about nodes: other pods' requests, rejected pods, and usage."""
