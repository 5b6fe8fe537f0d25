"""The residual network: an opening layer, a stack of residual steps and a head."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_count
from lpjax.models._model import AUTO, Solve
from lpjax.models._parts import check_depth
from lpjax.models._penalty import weighted


@dataclass(frozen=True)
class ResNet:
    """`opening`, then `depth` residual layers `step` with dt = t_final / depth, then `head`.

    The weights are a dictionary with the keys "opening", "layers" and "head". Each leaf of
    "layers" has the depth on axis 0.
    """

    opening: layers.Layer
    step: layers.Step
    head: layers.Layer
    depth: int
    t_final: float

    def __post_init__(self) -> None:
        _check_part("opening", self.opening, "init", "output_shape", "apply")
        _check_part("step", self.step, "init", "apply")
        _check_part("head", self.head, "init", "output_shape", "apply")
        check_count("depth", self.depth)
        if not isinstance(self.t_final, Real) or not 0 < self.t_final < math.inf:
            raise ValueError(f"t_final must be a positive, finite number, got {self.t_final!r}")

    def init(
        self, key: Array, input_shape: tuple[int, ...], dtype: DTypeLike = jnp.float32
    ) -> dict[str, Any]:
        """Draw weights, independently for each layer, for examples of `input_shape`."""
        opening_key, layers_key, head_key = jax.random.split(key, 3)
        state_shape = self.opening.output_shape(input_shape)
        init_layers = jax.vmap(lambda key: self.step.init(key, state_shape, dtype))
        return {
            "opening": self.opening.init(opening_key, input_shape, dtype),
            "layers": init_layers(jax.random.split(layers_key, self.depth)),
            "head": self.head.init(head_key, state_shape, dtype),
        }

    def init_state(
        self, input_shape: tuple[int, ...], dtype: DTypeLike = jnp.float32
    ) -> dict[str, Any]:
        """Return `{}`: this network learns nothing but its weights."""
        return {}

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the head's output for one example."""
        return self.head.output_shape(self.opening.output_shape(input_shape))

    def run(
        self,
        params: dict[str, Any],
        state: dict[str, Any],
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Array, dict[str, Any]]:
        """Return the result of `apply`, which is the same in training, and `state` as it is."""
        return self.apply(params, x, solver=solver, adjoint=adjoint, solve=solve), state

    def apply(
        self,
        params: dict[str, Any],
        x: Array,
        *,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> Array:
        """Return the head's output, the logits, for the batch `x`.

        `solver` and `adjoint` are those of `lpjax.solve`. `solve` stands in for that function,
        and is called exactly once: a training loop passes its own to see the diagnostics.
        """
        stack = self._stack(params)
        u0 = self.opening.apply(params["opening"], x)
        solution = solve(
            self.step.apply, stack, u0, t_final=self.t_final, solver=solver, adjoint=adjoint
        )
        return self.head.apply(params["head"], solution.final)

    def penalty(
        self, params: dict[str, Any], *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the weighted sum of the regularisers. A weight of Python's 0 costs nothing.

        `tikhonov` weighs half the sum of squares of all parameters, and `time_derivative` half
        that of the differences between neighbouring residual layers, divided by dt².
        """
        dt = self.t_final / self.depth
        size = weighted("tikhonov", tikhonov, lambda: layers.tikhonov(params))
        return size + weighted(
            "time_derivative",
            time_derivative,
            lambda: layers.time_derivative(self._stack(params), dt),
        )

    def _stack(self, params: dict[str, Any]) -> Any:
        """Return the residual layers' weights, once they are known to have this depth."""
        check_depth("params['layers']", params["layers"], self.depth)
        return params["layers"]


def _check_part(name: str, part: object, *methods: str) -> None:
    if isinstance(part, type) or not all(hasattr(part, method) for method in methods):
        raise ValueError(f"{name} must be an instance with {', '.join(methods)}, got {part!r}")
