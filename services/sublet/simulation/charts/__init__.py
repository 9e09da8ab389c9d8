"""What the reports and the live page share: one style, and the charts of tenants' cores."""
