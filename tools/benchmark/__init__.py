"""Times pykernels beside its peers. Run it as `python -m tools.benchmark`."""
