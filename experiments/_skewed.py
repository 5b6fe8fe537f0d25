"""The `sum` rule with layer j of interval i on device (i + j) mod P, for P intervals of P layers.

It is the rival that `coarse="spread"` was chosen over, and does only the forward pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from lpjax.benchmark.internal import T_FINAL, Network, Params
from lpjax.solvers.internal import Tally


def skewed_final(network: Network, mesh: Mesh, cycles: int, params: Params, u0: Array) -> Array:
    """The last C-point after a coarse first guess and `cycles` cycles."""
    size, dt, order = mesh.size, T_FINAL / network.depth, jnp.arange(mesh.size)
    layers = ((order[:, None] - order) % size * size + order).ravel()
    onwards = [(d, (d + 1) % size) for d in range(size)]

    def on_device(own: Params, u0: Array) -> Array:
        device = lax.axis_index("layers")

        def coarse_sweep(forcing: Array) -> tuple[Array, Array, Array]:
            def advance(u: Array, i: Array) -> Any:
                p = jax.tree.map(lambda x: x[(device - i) % size], own)
                shares = network.step(p, u, dt) - u, jnp.where(device == i, forcing, 0)
                increment, term = lax.psum(shares, "layers")
                return u + increment + term, (u, u + increment)

            final, (starts, images) = lax.scan(advance, u0, order)
            return final, starts[device], images[device]

        def fine_step(u: Array, p: Params) -> tuple[Array, None]:
            return lax.ppermute(network.step(p, u, dt), "layers", onwards), None

        final, start, image = coarse_sweep(jnp.zeros_like(u0))
        for _ in range(cycles):
            # After a whole lap, the end of interval i is back on device i.
            final, start, image = coarse_sweep(lax.scan(fine_step, start, own)[0] - image)
        return final

    specs = PartitionSpec("layers"), PartitionSpec()
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
    return jax.jit(run)(jax.tree.map(lambda x: x[layers], params), u0)


def skewed_pass(devices: int, cycles: int) -> Tally:
    """A message follows every step. The weights are dealt out, or their gradients sent back."""
    steps = 2 * devices * (cycles + 1)
    return Tally(steps, steps, steps, devices)
