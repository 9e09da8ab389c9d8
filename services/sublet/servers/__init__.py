"""The long-running parts that are not controllers: the gateway, webhook, failsafe and bridge."""
