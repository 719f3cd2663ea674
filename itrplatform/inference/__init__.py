"""From influence values to standard errors."""
