"""Censored times, money, ramps, bandits, policy tests, take-up, blocks and sequential trials."""
