"""A result as text, plots and one HTML page."""
