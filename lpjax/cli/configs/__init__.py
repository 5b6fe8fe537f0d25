"""Hydra configs. Hydra finds them in a wheel only if this folder is a package."""
