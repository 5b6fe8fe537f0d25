"""The ways to solve a chain. Each sees a chain and nothing else."""
