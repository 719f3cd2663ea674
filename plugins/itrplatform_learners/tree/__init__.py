"""The policy tree: a few readable rules, found by exhaustive search."""
