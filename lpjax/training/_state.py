"""The state of training, and which device holds which part of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from lpjax.solvers import Solver


class State(NamedTuple):
    """Everything that an update changes and a checkpoint stores."""

    params: Any
    opt_state: optax.OptState
    step: jax.Array


def initial_state(params: Any, optimizer: optax.GradientTransformation, solver: Solver) -> State:
    """Start the optimiser at `params`, and lay both out for `solver`."""
    state = State(params, jax.jit(optimizer.init)(params), jnp.zeros((), jnp.int32))
    return jax.device_put(state, _layout(state, solver))


def _layout(state: State, solver: Solver) -> State:
    """Split the residual layers over the solver's mesh, and replicate the rest."""
    if solver.mesh is None:
        return jax.tree.map(lambda _: SingleDeviceSharding(jax.local_devices()[0]), state)

    # Explicit axes would forbid the validation sweep from scanning over sharded layers.
    mesh = Mesh(solver.mesh.devices, solver.mesh.axis_names)
    depth = len(jax.tree.leaves(state.params["layers"])[0])
    divides = depth % mesh.shape[solver.axis] == 0

    def sharding(path: tuple[Any, ...], leaf: jax.Array) -> Sharding:
        # Optimisers mirror the parameter tree, so one rule also finds their moments.
        layered = jax.tree_util.DictKey("layers") in path and jnp.shape(leaf)[:1] == (depth,)
        spec = PartitionSpec(solver.axis) if layered and divides else PartitionSpec()
        return NamedSharding(mesh, spec)

    return jax.tree.map_with_path(sharding, state)
