"""The actuator alone writes to Kubernetes. It makes the pods match the scaler's seats and departures."""
