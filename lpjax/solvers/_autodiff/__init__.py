"""The loop as a JAX primitive: its tangent and adjoint chains, and its rule for `vmap`."""
