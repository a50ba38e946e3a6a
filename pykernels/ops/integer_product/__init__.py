"""Products of codes whose zero points may come at run time."""
