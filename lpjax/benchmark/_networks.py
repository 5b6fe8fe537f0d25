"""The networks that the benchmark times, with fresh and with trained weights."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.example_libraries import optimizers

from lpjax.layers import ConvStep
from lpjax.solvers import Serial, Solver, solve

T_FINAL = 5.0
Params = dict[str, Array]
Forward = Callable[[Params, Array], Array]

_TRAINING_STEPS = 150
_LEARNING_RATE = 1e-2
_TRAINING_VALUES = 4096  # in one batch; the weights that result hardly depend on it


def dense_step(p: Params, u: Array, dt: Any) -> Array:
    return u + dt * jnp.tanh(u @ p["w"] + p["b"])


def plain_conv_step(p: Params, u: Array, dt: Any) -> Array:
    z = lax.conv_general_dilated(
        u, p["w"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return u + dt * jnp.tanh(z + p["b"])


library_conv_step = ConvStep(activation="tanh").apply


@dataclasses.dataclass(frozen=True)
class Network:
    """`depth` layers of `u + dt * tanh(W u + b)`, on states of `shape`, batch first."""

    depth: int
    shape: tuple[int, ...]
    dtype: str = "float32"
    step: Callable[[Params, Array, Any], Array] = dense_step
    trainer: Solver = Serial()

    def __str__(self) -> str:
        return f"{self.depth:,} layers, state {' x '.join(map(str, self.shape))}, {self.dtype}"

    def inputs(self, batch: int | None = None, seed: int = 0) -> Array:
        shape = (batch or self.shape[0], *self.shape[1:])
        return jnp.asarray(np.random.default_rng(seed).normal(size=shape), self.dtype)

    def fresh_weights(self) -> Params:
        """Independent random weights for every layer."""
        width = self.shape[-1]
        kernel = (3, 3, width, width) if len(self.shape) == 4 else (width, width)
        w = np.random.default_rng(1).standard_normal((self.depth, *kernel), np.float32)
        return {
            "w": jnp.asarray(w, self.dtype) / math.sqrt(math.prod(kernel[:-1])),
            "b": jnp.zeros((self.depth, width), self.dtype),
        }

    def trained_weights(self) -> Params:
        """The fresh weights after some steps of Adam on `loss`."""
        batch = min(64, max(2, _TRAINING_VALUES // math.prod(self.shape[1:])))
        u0, score = self.inputs(batch, seed=2), loss(self.solved(self.trainer))
        return trained_by_adam(
            lambda params, _: score(params, u0),
            self.fresh_weights(),
            _TRAINING_STEPS,
            _LEARNING_RATE,
        )

    def scanned(self, unroll: int) -> Forward:
        """What people write without lpjax."""
        dt = T_FINAL / self.depth
        return lambda params, u0: lax.scan(
            lambda u, p: (self.step(p, u, dt), None), u0, params, unroll=unroll
        )[0]

    def solved(self, solver: Solver) -> Forward:
        return lambda params, u0: solve(self.step, params, u0, t_final=T_FINAL, solver=solver).final


def trained_by_adam(
    score: Callable[[Params, Array], Array], params: Params, steps: int, rate: float
) -> Params:
    """`score` takes the weights and the number of the step."""
    start, update, weights = optimizers.adam(rate)

    def advance(i: Any, state: Any) -> Any:
        return update(i, jax.grad(score)(weights(state), i), state)

    return jax.jit(lambda params: weights(lax.fori_loop(0, steps, advance, start(params))))(params)


def misfit(final: Array, u0: Array) -> Array:
    """The distance from a target that is far from linear in the input."""
    return jnp.mean((final - 2 * jnp.sin(2 * jnp.roll(u0, 1, -1))) ** 2)


def loss(forward: Forward) -> Callable[[Params, Array], Array]:
    return lambda params, u0: misfit(forward(params, u0), u0)
