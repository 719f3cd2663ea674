"""The folders in which policies and results are saved."""
