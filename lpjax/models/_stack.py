"""Many copies of one block, propagated by a solver."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_count, check_positive
from lpjax.models import _parts
from lpjax.models._model import AUTO, Solve
from lpjax.models._penalty import penalty_of, weighted
from lpjax.models._stateful_solve import solve_stateful


@dataclass(frozen=True)
class Stack:
    """One `lpjax.solve` over `depth` copies of `block`.

    Weights and state are under the key "layers", with the depth on axis 0.

    Args:
        block: a `layers.Step`, which is used as it is, or any layer, function or model that keeps
            its input's shape. A stack inside the block runs serially, on the block's device.
        depth: the number of layers in the solve.
        t_final: `dt` is `t_final / depth`, or 1 without it.
        residual: a layer is `u + dt * block(u)`; if false, `block(u)`.
        shared: all layers use one set of weights, under "shared". Each keeps its own statistics.
        buffer: how many more layers run serially before and after the solve, with the same `dt`.
            Their weights and state are lists under "first" and "last".
    """

    block: Any
    depth: int
    t_final: float | None = None
    _: KW_ONLY
    residual: bool = True
    shared: bool = False
    buffer: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        with self._naming():
            _parts.check_part(self.block)
        check_count("depth", self.depth)
        if self.t_final is not None:
            check_positive("t_final", self.t_final)
        if not isinstance(self.buffer, tuple | list) or len(self.buffer) != 2:
            raise ValueError(f"buffer must be a pair (first, last) of counts, got {self.buffer!r}")
        for count in self.buffer:
            check_count("each count in buffer", count, minimum=0)
        object.__setattr__(self, "buffer", tuple(self.buffer))

    def output_shape(self, input_shape: Any) -> Any:
        """Return `input_shape`, once the block is known to keep it."""
        batch = _parts.batch_of(input_shape)
        if not _parts.is_step(self.block):
            with self._naming():
                _check_kept(batch, _parts.infer(self.block, batch))
        return _parts.shape_of(batch)

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Draw weights, independently for each layer, for examples of `input_shape`."""
        shape = self.output_shape(input_shape)
        return self._build(
            lambda n: _parts.init(self.block, jax.random.fold_in(key, n), shape, dtype), self.shared
        )

    def init_state(self, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Return every layer's first statistics."""
        shape = self.output_shape(input_shape)
        return self._build(lambda n: _parts.init_state(self.block, shape, dtype), shared=False)

    def reset_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Apply the block's `reset_state` in every layer."""
        reset = functools.partial(_parts.reset_state, self.block)
        return _map_blocks(reset, jax.vmap(reset), state)

    def trainable(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return `params` with False for each frozen leaf and True for the others."""
        mask = functools.partial(_parts.trainable, self.block)
        return _map_blocks(mask, mask, params)

    def run(
        self,
        params: dict[str, Any],
        state: dict[str, Any],
        x: Any,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Any, dict[str, Any]]:
        """Map the batch `x`, and return the next state too. Only training changes it.

        Layer `n`, counted from the first buffer layer, draws from `fold_in(key, n)`.
        """
        self._check("params", params, "shared" if self.shared else "layers")
        self._check("state", state, "layers")
        first, middle, last = self._indices()
        new = {}

        def serially(end: str, indices: range, u: Any) -> Any:
            blank: list[Any] = [{}] * len(indices)
            new[end] = list(state.get(end, blank))
            for i, (n, weights) in enumerate(zip(indices, params.get(end, blank), strict=True)):
                layer_key = _parts.fold(key, n)
                u, new[end][i] = self._layer(weights, new[end][i], u, self._dt, train, layer_key)
            return u

        def step(layer: Any, statistics: Any, u: Any, dt: Array) -> tuple[Any, Any]:
            weights = params.get("shared", {}) if self.shared else layer[0]
            return self._layer(weights, statistics, u, dt, train, None if key is None else layer[1])

        # Without a key, the indices still tell the solver the depth of a block with no weights.
        keys = middle if key is None else jax.vmap(lambda n: jax.random.fold_in(key, n))(middle)
        solution, new["layers"] = solve_stateful(
            step,
            (params.get("layers", {}), keys),
            state.get("layers", {}),
            serially("first", first, x),
            update=train,
            t_final=self.t_final,
            solver=solver,
            adjoint=adjoint,
            solve=solve,
        )
        return serially("last", last, solution.final), state | _parts.without_empty(new)

    def penalty(
        self, params: dict[str, Any], *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the regularisers of `ResNet.penalty`, for the weights that are not frozen."""

        def one(weights: Any) -> Array:
            return penalty_of(self.block, weights, tikhonov, time_derivative)

        stacked = params.get("layers", {})
        mask = jax.tree.leaves(_parts.trainable(self.block, stacked))
        moving = [leaf for leaf, free in zip(jax.tree.leaves(stacked), mask, strict=True) if free]
        changes = weighted(
            "time_derivative", time_derivative, lambda: layers.time_derivative(moving, self._dt)
        )
        sizes = _map_blocks(one, lambda weights: jax.vmap(one)(weights).sum(), params)
        return sum(jax.tree.leaves(sizes), start=changes)

    @property
    def _dt(self) -> float:
        return 1.0 if self.t_final is None else self.t_final / self.depth

    def _layer(
        self, weights: Any, state: Any, u: Any, dt: ArrayLike, train: bool, key: Array | None
    ) -> tuple[Any, Any]:
        with self._naming():
            if _parts.is_step(self.block):
                return self.block.apply(weights, u, dt), state
            # The caller's mesh is taken, and its `solve` cannot report from inside a step.
            y, state = _parts.run(
                self.block, weights, state, u, train=train, key=key, solver=solvers.Serial()
            )
            _check_kept(u, y)
            if self.residual:
                y = jax.tree.map(lambda u, slope: u + (dt * slope).astype(slope.dtype), u, y)
            return y, state

    def _indices(self) -> tuple[range, Array, range]:
        start, stop = self.buffer[0], self.buffer[0] + self.depth
        return range(start), jnp.arange(start, stop), range(stop, stop + self.buffer[1])

    def _build(self, make: Callable[[Any], Any], shared: bool) -> dict[str, Any]:
        first, middle, last = self._indices()
        with self._naming():
            solved = {"shared": make(middle[0])} if shared else {"layers": jax.vmap(make)(middle)}
            ends = {"first": [make(n) for n in first], "last": [make(n) for n in last]}
        return _parts.without_empty(solved | ends)

    def _check(self, name: str, tree: Any, middle: str) -> None:
        ends = {end: n for end, n in zip(("first", "last"), self.buffer, strict=True) if n}
        _parts.check_entries(name, tree, [middle, *ends])
        _parts.check_depth(f"{name}['layers']", tree.get("layers"), self.depth)
        for end, count in ends.items():
            if end in tree and len(tree[end]) != count:
                raise ValueError(f"{name}[{end!r}] needs {count} layers, got {len(tree[end])}")

    def _naming(self) -> Any:
        return _parts.naming(f"the stack's block ({_parts.kind(self.block)})")


def _map_blocks(one: Callable[..., Any], stacked: Callable[..., Any], tree: Any) -> dict[str, Any]:
    """Apply `stacked` to the entry that has a depth axis, and `one` to every single block."""
    return tree | {
        name: [*map(one, entry)]
        if name in ("first", "last")
        else (stacked if name == "layers" else one)(entry)
        for name, entry in _parts.without_empty(tree).items()
    }


def _check_kept(u: Any, y: Any) -> None:
    before, after = _parts.shape_of(u), _parts.shape_of(y)
    if before != after:
        raise ValueError(f"it must keep its input's shape, but maps {before} to {after}")
