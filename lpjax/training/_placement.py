"""Which device holds which part of the weights, the warm starts and the batch."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from lpjax.solvers import Serial, Solver
from lpjax.training._stacks import Stacks, layered, leaf_name

DATA_AXIS = "data"


@functools.partial(jax.tree_util.register_dataclass, data_fields=["rows"], meta_fields=["depth"])
@dataclasses.dataclass(frozen=True)
class Padded:
    """`depth` layers and then zeros. Outside a compiled program, JAX splits arrays only evenly."""

    rows: jax.Array
    depth: int


def unpadded(tree: Any) -> Any:
    """Undo `Placement.padded`. Inside a compiled program, that moves nothing."""
    return jax.tree.map(
        lambda x: x.rows[: x.depth] if _is_padded(x) else x, tree, is_leaf=_is_padded
    )


def has_padding(tree: Any) -> bool:
    return any(map(_is_padded, jax.tree.leaves(tree, is_leaf=_is_padded)))


def _is_padded(x: Any) -> bool:
    return isinstance(x, Padded)


@dataclasses.dataclass(frozen=True)
class Placement:
    """Layers are split along `axis` of `mesh`, and examples along its axis "data" if it has one."""

    mesh: Mesh | None = None
    axis: str | None = None
    stacks: Stacks | None = None

    @staticmethod
    def of(*solvers: Solver) -> "Placement":
        for solver in solvers:
            if solver.mesh is not None:
                # Explicit axes would make every layer outside the solver state its own layout.
                # `jax.make_mesh` might put the devices in another order than the solver's.
                return Placement(Mesh(solver.mesh.devices, solver.mesh.axis_names), solver.axis)
        return Placement()

    @staticmethod
    def holding(params: Any, stacks: Callable[[], Stacks]) -> "Placement":
        """Where these weights lie already. `stacks` is called only if that is on a mesh."""
        shardings = [getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(params)]
        on_mesh = [isinstance(x, NamedSharding) and isinstance(x.mesh, Mesh) for x in shardings]
        found = Placement()
        if any(on_mesh):
            sharding: Any
            for sharding, is_layered in compress(
                zip(shardings, layered(params, stacks()), strict=True), on_mesh
            ):
                if is_layered and isinstance(axis := next(iter(sharding.spec), None), str):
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

    def context(self) -> contextlib.AbstractContextManager[Any]:
        """Puts this mesh in place of a caller's `jax.set_mesh` with explicit axes."""
        is_explicit = self.mesh is not None and jax.sharding.get_abstract_mesh().explicit_axes
        return jax.set_mesh(self.mesh) if is_explicit else contextlib.nullcontext()

    def exact_solver(self) -> Serial:
        """The serial sweep that leaves every layer where it is."""
        return Serial() if self.axis is None else Serial(mesh=self.mesh, axis=self.axis)

    def _axes(self, name: str, is_layered: bool) -> tuple[str | None, ...]:
        """The mesh axes that a leaf's leading dimensions belong on."""
        parts = name.split("/")
        if parts[0] != "warm_start":
            # Optimisers mirror the parameter tree, so one rule also finds their moments.
            return (self.axis if is_layered else None,)
        batch = DATA_AXIS if self.data_devices > 1 else None
        return (batch,) if "final" in parts else (self.axis, batch)

    def _map(self, function: Callable[..., Any], tree: Any) -> Any:
        """`function(leaf, *axes)` of each leaf of the training state, or of a part of it."""
        leaves, structure = jax.tree.flatten_with_path(tree)
        each = [
            function(x, *self._axes(leaf_name(path), is_layered))
            for (path, x), is_layered in zip(leaves, layered(tree, self.stacks), strict=True)
        ]
        return jax.tree.unflatten(structure, each)

    def layout(self, tree: Any) -> Any:
        """The layout of each leaf of the training state, or of a part of it."""
        return self._map(lambda x, *axes: self._split(np.shape(x), *axes), tree)

    def padded(self, tree: Any) -> Any:
        """Inside a compiled program, lay out `tree` with every stack split by layer."""
        if (mesh := self.mesh) is None:
            return tree

        def lay_out(x: jax.Array, *axes: str | None) -> Any:
            is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)  # Those cannot be padded.
            is_layered = x.ndim and self.axis and axes[0] == self.axis and not is_key
            if not (is_layered and (missing := -len(x) % mesh.shape[self.axis])):
                return jax.lax.with_sharding_constraint(x, self._split(x.shape, *axes))
            rows = jnp.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1))  # Concatenating gathers.
            return Padded(lay_out(rows, *axes), len(x))

        return self._map(lay_out, tree)

    def put(self, tree: Any) -> Any:
        """Lay out a tree whose host arrays are the same in every process."""
        return jax.tree.map(self._put, tree, self.layout(tree))

    def put_batch(self, batch: Any) -> Any:
        """Start moving arrays with the examples on axis 0 to the devices, without waiting."""
        if self.mesh is None:
            return jax.device_put(batch)
        axis = DATA_AXIS if self.data_devices > 1 else None
        return jax.tree.map(lambda x: self._put(x, self._split(x.shape[:1], axis)), batch)

    def _put(self, x: Any, sharding: Sharding) -> jax.Array:
        if isinstance(x, np.ndarray) and self.spans_processes:
            # `device_put` would send the whole array around, to compare the processes' copies.
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)
        return jax.device_put(x, sharding)

    def _split(self, shape: tuple[int, ...], *axes: str | None) -> Sharding:
        """Split the leading dimensions over `axes`, each only if it divides evenly.

        If the layer axis does not divide the depth, it takes the first dimension that it does.
        """
        if (mesh := self.mesh) is None:
            return SingleDeviceSharding(jax.local_devices()[0])

        def divides(axis: str | None, size: int) -> bool:
            return bool(axis and size and size % mesh.shape[axis] == 0)

        spec: list[str | None] = [None] * len(shape)
        for i, (size, axis) in enumerate(zip(shape, axes, strict=False)):
            spec[i] = axis if divides(axis, size) else None
        if self.axis in axes and self.axis not in spec:
            for i, size in enumerate(shape):
                if spec[i] is None and divides(self.axis, size):
                    spec[i] = self.axis
                    break
        while spec and spec[-1] is None:
            spec.pop()
        return NamedSharding(mesh, PartitionSpec(*spec))
