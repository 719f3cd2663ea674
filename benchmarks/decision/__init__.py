"""Whether the verdict, its tests and its plans are right, measured through the public API."""
