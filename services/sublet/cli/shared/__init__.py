"""What several commands share: groups of options, error handling, sockets and the event loop."""
