"""Judging held-out policies: metrics, the verdict and the gate."""
