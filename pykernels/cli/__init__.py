"""dispatch-inspector."""
