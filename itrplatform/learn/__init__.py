"""What learners, base models and propensity models implement."""
