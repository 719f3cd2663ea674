"""A Bayesian average over short sums of lines, bends, steps and their products."""
