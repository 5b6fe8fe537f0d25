"""A gated recurrent network, with time as the depth of a solve."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_choice, check_count, check_flags
from lpjax.layers.internal import Shape
from lpjax.models._model import AUTO, Solve
from lpjax.models._own_coarse import has_own_coarse, unpacking
from lpjax.models._penalty import weighted
from lpjax.models._tokens import checked_tokens, embed

_POOLS = ("last", "mean")


def gru(
    params: dict[str, Any],
    inputs: ArrayLike,
    h0: ArrayLike | None = None,
    *,
    implicit: bool = False,
    solver: solvers.Solver = AUTO,
    adjoint: solvers.Solver | None = None,
    solve: Solve = solvers.solve,
) -> Array:
    """Map `inputs` (batch, steps, features) to the state after each step, (batch, steps, hidden).

    With the update gate z and the candidate n, a step is h + dt (1 - z) (n - h). The sequence's own
    steps have dt = 1, which gives the usual GRU.

    Args:
        params: "input" and "hidden", each with "w" and "b". Their last axis holds the reset gate,
            the update gate and the candidate, in that order.
        h0: The state before the first step, (batch, hidden); by default zeros.
        implicit: Step to (h + dt (1 - z) n) / (1 + dt (1 - z)), as Moon and Cyr do. It is another
            network, whose state stays bounded in the long steps of coarse levels.
    """
    inputs = jnp.asarray(inputs)
    if inputs.ndim != 3 or not inputs.size or not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise ValueError(
            "expected floating-point inputs of a non-empty shape (batch, steps, features), "
            f"got {inputs.dtype} of shape {inputs.shape}"
        )
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, inputs.dtype), params)
    hidden = _hidden_size(params, inputs.shape[2])
    shape = inputs.shape[0], hidden
    h0 = jnp.zeros(shape, inputs.dtype) if h0 is None else jnp.asarray(h0, inputs.dtype)
    if h0.shape != shape:
        raise ValueError(f"h0 needs the shape (batch, hidden) = {shape}, got {h0.shape}")

    def step(layer: tuple[Array, Any], h: Array, dt: Array) -> Array:
        own = jnp.split(h @ params["hidden"]["w"] + params["hidden"]["b"], 3, axis=1)
        given = jnp.split(layer[0], 3, axis=1)
        candidate = jnp.tanh(given[2] + jax.nn.sigmoid(given[0] + own[0]) * own[2])
        move = dt.astype(h.dtype) * jax.nn.sigmoid(-(given[1] + own[1]))
        return h + (move / (1 + move) if implicit else move) * (candidate - h)

    xs = inputs.swapaxes(0, 1)
    drives = xs @ params["input"]["w"] + params["input"]["b"]
    steps = drives, jax.lax.stop_gradient(xs) if has_own_coarse(solver, adjoint) else None
    solve = unpacking(solve, lambda coarse, layer, h, dt: coarse(params | {"x": layer[1]}, h, dt))
    solution = solve(step, steps, h0, solver=solver, adjoint=adjoint, save_states=True)
    return jnp.asarray(solution.states)[1:].swapaxes(0, 1)


def _hidden_size(params: dict[str, Any], features: int) -> int:
    shapes = jax.tree.map(jnp.shape, params)
    try:
        hidden = shapes["hidden"]["w"][0]
    except (KeyError, IndexError, TypeError):
        hidden = 0
    if shapes != {
        name: {"w": (rows, 3 * hidden), "b": (3 * hidden,)}
        for name, rows in (("input", features), ("hidden", hidden))
    }:
        raise ValueError(
            f"for {features} features and a state of size H, params needs the shapes "
            f"{{'input': {{'w': ({features}, 3H), 'b': (3H,)}}, "
            f"'hidden': {{'w': (H, 3H), 'b': (3H,)}}}}, got {shapes}"
        )
    return hidden


@dataclass(frozen=True)
class GRU:
    """Classifies sequences (batch, steps, features): `layers` of `gru`, then a linear head.

    The weights are "cells", a tuple with the `params` of each `gru`, "head" and, with a
    `vocabulary`, "embedding".

    A token outside the vocabulary is an error. Under `jit`, it makes that sequence's logits NaN
    from there on.

    Args:
        implicit: That of `gru`.
        pool: The head reads the "last" state, or the "mean" of all. With None it reads each, and
            the logits are (batch, steps, classes).
        vocabulary: Take integer tokens (batch, steps) below this, and embed them in `hidden`
            features. With `pool=None` that makes a language model.
    """

    hidden: int
    classes: int
    layers: int = 1
    _: KW_ONLY
    implicit: bool = False
    pool: str | None = "last"
    vocabulary: int | None = None

    def __post_init__(self) -> None:
        for name in ("hidden", "classes", "layers"):
            check_count(name, getattr(self, name))
        check_flags(implicit=self.implicit)
        if self.pool is not None:
            check_choice("pool", self.pool, _POOLS)
        if self.vocabulary is not None:
            check_count("vocabulary", self.vocabulary)

    def init(
        self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32
    ) -> dict[str, Any]:
        """Draw fresh weights for sequences of `input_shape`, (steps, features) or (steps,)."""
        self.output_shape(input_shape)
        head, *keys = jax.random.split(key, self.layers + 1)

        gates, classifier = layers.Dense(3 * self.hidden), layers.Dense(self.classes)

        def cell(key: Array, features: int) -> dict[str, Any]:
            first, second = jax.random.split(key)
            return {
                "input": gates.init(first, (features,), dtype),
                "hidden": gates.init(second, (self.hidden,), dtype),
            }

        first = self.hidden if self.vocabulary else input_shape[1]
        features = first, *[self.hidden] * (self.layers - 1)
        params: dict[str, Any] = {
            "cells": tuple(map(cell, keys, features)),
            "head": classifier.init(head, (self.hidden,), dtype),
        }
        if self.vocabulary:
            own = jax.random.fold_in(key, self.layers + 1)
            params["embedding"] = {"w": jax.random.normal(own, (self.vocabulary, first), dtype)}
        return params

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Return `{}`: every sequence starts from zeros."""
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return (classes,), or (steps, classes) without a pool."""
        rank, axes = (1, "(steps,)") if self.vocabulary else (2, "(steps, features)")
        if len(input_shape) != rank or 0 in input_shape:
            raise ValueError(f"this GRU needs examples of shape {axes}, got {tuple(input_shape)}")
        return (self.classes,) if self.pool else (input_shape[0], self.classes)

    def run(
        self,
        params: dict[str, Any],
        state: Any,
        x: ArrayLike,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Array, Any]:
        """Return the logits, and `state` as it is. Each layer is one solve."""
        if len(params["cells"]) != self.layers:
            raise ValueError(f"params has {len(params['cells'])} cells, but layers={self.layers}")
        if self.vocabulary:
            x = embed(params["embedding"]["w"], checked_tokens(x, self.vocabulary))
        h = jnp.asarray(x)
        for cell in params["cells"]:
            h = gru(cell, h, implicit=self.implicit, solver=solver, adjoint=adjoint, solve=solve)
        if self.pool:
            h = h[:, -1] if self.pool == "last" else h.mean(1)
        return layers.dense(h, params["head"]["w"], params["head"]["b"]), state

    def penalty(
        self, params: dict[str, Any], *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the weighted penalty on the weights' size. They do not change with time."""
        return weighted("tikhonov", tikhonov, lambda: layers.tikhonov(params))
