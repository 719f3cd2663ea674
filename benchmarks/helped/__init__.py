"""Segments, moderators, explanations and observational targets, measured through the public API."""
