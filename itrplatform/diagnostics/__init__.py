"""Checks of the design, and what drives a policy."""
