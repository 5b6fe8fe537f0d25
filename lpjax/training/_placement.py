"""Which device holds which part of the weights, the warm starts and the batch."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from lpjax.data import Examples
from lpjax.solvers import Serial, Solver
from lpjax.training._stacks import is_layered, stacks_around

DATA_AXIS = "data"


def leaf_name(path: tuple[Any, ...]) -> str:
    """A name such as "opt_state/0/mu/layers/w", which the kinds of the containers do not affect."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


@dataclasses.dataclass(frozen=True)
class Placement:
    """Layers are split along `axis` of `mesh`, and examples along its axis "data" if it has one."""

    mesh: Mesh | None = None
    axis: str | None = None

    @staticmethod
    def of(*solvers: Solver) -> "Placement":
        for solver in solvers:
            if solver.mesh is not None:
                # Explicit axes would make every layer outside the solver state its own layout.
                return Placement(Mesh(solver.mesh.devices, solver.mesh.axis_names), solver.axis)
        return Placement()

    @staticmethod
    def holding(params: Any) -> "Placement":
        """Where these weights lie already."""
        found = Placement()
        for leaf, stacks in zip(jax.tree.leaves(params), stacks_around(params), strict=True):
            sharding = getattr(leaf, "sharding", None)
            if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, Mesh):
                axis = next(iter(sharding.spec), None)
                if isinstance(axis, str) and is_layered(stacks):
                    return Placement(sharding.mesh, axis)
                found = Placement(sharding.mesh)
        return found

    @property
    def spans_processes(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    @property
    def data_devices(self) -> int:
        if self.mesh is None or self.axis == DATA_AXIS:
            return 1
        return self.mesh.shape.get(DATA_AXIS, 1)

    def exact_solver(self) -> Serial:
        """The serial sweep that leaves every layer where it is."""
        return Serial() if self.axis is None else Serial(mesh=self.mesh, axis=self.axis)

    def _sharding(self, name: str, shape: tuple[int, ...], layered: bool) -> Sharding:
        parts = name.split("/")
        if parts[0] != "warm_start":
            # Optimisers mirror the parameter tree, so one rule also finds their moments.
            return self._split(shape, self.axis if layered else None)
        batch = DATA_AXIS if self.data_devices > 1 else None
        return (
            self._split(shape, batch) if "final" in parts else self._split(shape, self.axis, batch)
        )

    def layout(self, tree: Any) -> Any:
        """The layout of each leaf of the training state, or of a part of it."""
        leaves, structure = jax.tree.flatten_with_path(tree)
        each = [
            self._sharding(leaf_name(path), np.shape(x), is_layered(stacks))
            for (path, x), stacks in zip(leaves, stacks_around(tree), strict=True)
        ]
        return jax.tree.unflatten(structure, each)

    def put(self, tree: Any) -> Any:
        """Lay out a tree whose host arrays are the same in every process."""
        return jax.tree.map(self._put, tree, self.layout(tree))

    def put_batch(self, batch: Examples) -> tuple[Any, Any]:
        """Start moving inputs and labels to the devices, without waiting for them."""
        if self.mesh is None:
            return jax.device_put((batch.inputs, batch.labels))
        split = self._split((len(batch),), DATA_AXIS if self.data_devices > 1 else None)
        return self._put(batch.inputs, split), self._put(batch.labels, split)

    def _put(self, x: Any, sharding: Sharding) -> jax.Array:
        if isinstance(x, np.ndarray) and self.spans_processes:
            # `device_put` would send the whole array around, to compare the processes' copies.
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)
        return jax.device_put(x, sharding)

    def _split(self, shape: tuple[int, ...], *axes: str | None) -> Sharding:
        """Split the leading dimensions over `axes`, each only if it divides evenly."""
        if self.mesh is None:
            return SingleDeviceSharding(jax.local_devices()[0])
        spec = [
            axis if axis and size and size % self.mesh.shape[axis] == 0 else None
            for size, axis in zip(shape, axes, strict=False)
        ]
        while spec and spec[-1] is None:
            spec.pop()
        return NamedSharding(self.mesh, PartitionSpec(*spec))
