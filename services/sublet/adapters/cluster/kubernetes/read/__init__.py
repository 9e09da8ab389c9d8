"""Pure functions that parse Kubernetes' JSON. `objects` builds the port's types, using the other files."""
