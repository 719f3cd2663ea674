"""Hooks, components and the registry that finds them by name."""
