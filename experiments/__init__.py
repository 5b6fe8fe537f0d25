"""Studies of the method. Run one from the repository's root: `python -m experiments.NAME`."""
