"""Each module here has a list CASES, for one family of operators or models."""
