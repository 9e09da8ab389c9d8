"""Takes a Deployment over and hands it back, without starting a rollout or deleting a running pod."""
