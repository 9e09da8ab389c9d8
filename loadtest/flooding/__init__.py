"""What a flood costs, on real Kafka with the embedded cluster."""
