"""Intakes and ledgers that join and leave under load, on real Kafka."""
