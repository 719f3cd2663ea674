"""Treatment regimes: Pham's table, coverage, double robustness, variance and matching."""
