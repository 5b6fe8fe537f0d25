"""Many copies of one block, propagated by a solver."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_count, check_flags, check_positive
from lpjax.models import _parts
from lpjax.models._buffer import checked_buffer, run_buffered
from lpjax.models._model import AUTO, Solve
from lpjax.models._own_coarse import unpacking
from lpjax.models._penalty import penalty_of, weighted
from lpjax.models._stateful_solve import solve_stateful


@dataclass(frozen=True)
class Stack:
    """One `lpjax.solve` over `depth` copies of `block`.

    Weights and state are under the key "layers", with the depth on axis 0.

    Dropout keeps one mask for each layer through all iterations and the backward pass. Batch
    statistics are updated once in a training step, and after a converged solve they equal those of
    a serial run. `lpjax.value_and_grad` does not report on a stack inside another's block.

    Args:
        block: a `layers.Step`, which is used as it is, or any layer, function or model that keeps
            its input's shape. A stack inside the block runs serially, on the block's device.
        depth: the number of layers.
        t_final: `dt` is `t_final / depth`, or 1 without it.
        residual: a layer is `u + dt * block(u)`; if false, `block(u)`, which a step cannot be.
            MGRIT gains little if the layers are not residual.
        shared: all layers use one set of weights, under "shared". Each keeps its own statistics.
        buffer: how many of the first and of the last layers run serially, outside the solve. It
            changes neither the weights nor the function.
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
        check_flags(residual=self.residual, shared=self.shared)
        if _parts.is_step(self.block) and not self.residual:
            raise ValueError("residual=False needs a layer such as Dense; a step adds its input")
        if self.t_final is not None:
            check_positive("t_final", self.t_final)
        object.__setattr__(self, "buffer", checked_buffer(self.buffer, self.depth))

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

        def draw(n: ArrayLike) -> Any:
            return _parts.init(self.block, jax.random.fold_in(key, n), shape, dtype)

        with self._naming():
            weights = draw(0) if self.shared else jax.vmap(draw)(jnp.arange(self.depth))
        return _parts.without_empty({self._weights_key: weights})

    def init_state(self, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Return every layer's first statistics."""
        shape = self.output_shape(input_shape)
        make = jax.vmap(lambda: _parts.init_state(self.block, shape, dtype), axis_size=self.depth)
        with self._naming():
            return _parts.without_empty({"layers": make()})

    def reset_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Apply the block's `reset_state` in every layer."""
        reset = jax.vmap(functools.partial(_parts.reset_state, self.block))
        return state | {name: reset(own) for name, own in _parts.without_empty(state).items()}

    def trainable(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return `params` with False for each frozen leaf and True for the others."""
        return {name: _parts.trainable(self.block, own) for name, own in params.items()}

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

        Layer `n` draws from `fold_in(key, n)`.
        """
        check_flags(train=train)
        self._check("params", params, self._weights_key)
        self._check("state", state, "layers")

        def weights(layer: Any) -> Any:
            return params.get("shared", {}) if self.shared else layer[0]

        def step(layer: Any, u: Any, dt: ArrayLike) -> tuple[Any, Any]:
            _, own_key, statistics = layer
            own_key = None if key is None else own_key
            return self._layer(weights(layer), statistics, u, dt, train, own_key)

        # Without a key, the indices still tell the solver the depth of a block with no weights.
        indices = jnp.arange(self.depth)
        keys = indices if key is None else jax.vmap(lambda n: jax.random.fold_in(key, n))(indices)
        stacked = params.get("layers", {}), keys, lax.stop_gradient(state.get("layers", {}))
        update = train and bool(jax.tree.leaves(state))
        solved_share = (self.depth - sum(self.buffer)) / self.depth
        solve_middle = functools.partial(
            solve_stateful,
            step,
            update=update,
            differentiable=False,
            t_final=None if self.t_final is None else self.t_final * solved_share,
            solver=solver,
            adjoint=adjoint,
            solve=unpacking(solve, lambda coarse, layer, u, dt: coarse(weights(layer), u, dt)),
        )
        u, written = run_buffered(step, stacked, x, self._dt, self.buffer, solve_middle)
        if not update:
            return u, state
        new = jax.tree.map(lambda *parts: jnp.concatenate(parts), *written)
        return u, state | {"layers": lax.stop_gradient(new)}

    def penalty(
        self, params: dict[str, Any], *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the regularisers of `ResNet.penalty`, for the weights that are not frozen."""

        def one(weights: Any) -> Array:
            return penalty_of(self.block, weights, tikhonov, time_derivative)

        self._check("params", params, self._weights_key)
        # Under `jit`, `vmap` fails on NumPy constants that reach a custom VJP.
        weights = jax.tree.map(jnp.asarray, params.get(self._weights_key, {}))
        leaves = jax.tree.leaves(weights)
        if self.shared or not leaves:
            return one(weights)
        mask = jax.tree.leaves(_parts.trainable(self.block, weights))
        moving = [leaf for leaf, free in zip(leaves, mask, strict=True) if free]
        return jax.vmap(one)(weights).sum() + weighted(
            "time_derivative", time_derivative, lambda: layers.time_derivative(moving, self._dt)
        )

    @property
    def _weights_key(self) -> str:
        return "shared" if self.shared else "layers"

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

    def _check(self, name: str, tree: Any, entry: str) -> None:
        _parts.check_entries(name, tree, [entry])
        _parts.check_depth(f"{name}['layers']", tree.get("layers"), self.depth)

    def _naming(self) -> Any:
        return _parts.naming(f"the stack's block ({_parts.kind(self.block)})")


def _check_kept(u: Any, y: Any) -> None:
    before, after = _parts.shape_of(u), _parts.shape_of(y)
    if before != after:
        raise ValueError(f"it must keep its input's shape, but maps {before} to {after}")
