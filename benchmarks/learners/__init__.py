"""How well and how fast learners recover known effects. Run with `python -m benchmarks.learners`."""
