"""What Sublet shows of itself to other tools: traces, metrics and logs. Nothing here decides anything."""
