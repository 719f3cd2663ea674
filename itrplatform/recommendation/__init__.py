"""Gates, and the one recommendation that every output of a result follows."""
