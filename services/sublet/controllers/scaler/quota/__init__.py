"""All quota arithmetic."""
