"""Training as LayerParallelLearning, the C++ reference code, does it."""
