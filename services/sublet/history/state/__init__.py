"""An installation's state, rebuilt from events. `view` combines `tasks`, `workers` and `series`."""
