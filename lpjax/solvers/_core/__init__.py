"""The chain, the interface of a solver, and the one driver that iterates."""
