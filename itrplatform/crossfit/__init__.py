"""Folds, and the nuisance models that are fitted across them."""
