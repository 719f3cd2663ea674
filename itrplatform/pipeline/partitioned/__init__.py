"""Evaluating and assigning a table that does not fit in memory, a partition at a time."""
