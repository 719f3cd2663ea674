"""A study: what its columns mean, and the sample of arrays that follows."""
