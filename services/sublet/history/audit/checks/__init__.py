"""The rules. Each check reads the model, and yields a `Suspicion` if an event seems to break a rule."""
