"""The neural ODE: a layer as a vector field, integrated by a solver."""

import itertools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_choice, check_count, check_positive
from lpjax.layers import euler, midpoint, rk4, verlet
from lpjax.layers.internal import Field, Shape, StepFunction
from lpjax.models import _parts
from lpjax.models._model import AUTO, Solve
from lpjax.models._own_coarse import unpacking
from lpjax.models._penalty import penalty_of, weighted
from lpjax.models._splines import coefficient_count, spline_at

_METHODS: dict[str, Callable[..., StepFunction]] = {
    "euler": euler,
    "midpoint": midpoint,
    "rk4": rk4,
    "verlet": verlet,
}
# Only independent weights have one slice for each step, which is what "layers" promises.
_KEYS = {"shared": "field", "spline": "spline", "independent": "layers"}


@dataclass(frozen=True)
class NeuralODE:
    """Integrates u' = field(u) from time 0 to `t_final` in `steps` steps. It keeps the shape.

    Each stage of a step evaluates spline weights at its own time, so a method keeps its order if
    `degree` is at least that order less one, or if every knot lies between two steps. With degree
    0, a whole step takes the piece at its middle. A long step of MGRIT's "inject" or "mean" rule is
    exactly a step of the same model with fewer steps.

    With a mesh, only independent weights are split over the devices.

    Attributes:
        field: any layer or model that keeps its input's shape and has no statistics. If it
            has dropout, one mask serves all times.
        method: "euler", "midpoint", "rk4", or "verlet", which integrates u'' = field(u) from rest.
        weights: "shared" has one set, under the key "field". "spline" has `knots + degree - 1`
            sets under "spline", the coefficients of a B-spline in time. Either works at any
            number of steps. "independent" has one set for each step, under "layers".
        knots: the spline's equally spaced knots, the two at time 0 and `t_final` included; 4
            by default.
        degree: the degree of its pieces; 3 by default.
    """

    field: Any
    steps: int
    t_final: float
    _: KW_ONLY
    method: str = "rk4"
    weights: str = "shared"
    knots: int | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        with _parts.naming("the ODE's field"):
            _parts.check_part(self.field)
        if _parts.is_step(self.field):
            raise ValueError(f"field must be a layer such as Dense, not the step {self.field!r}")
        check_count("steps", self.steps)
        check_positive("t_final", self.t_final)
        check_choice("method", self.method, _METHODS)
        check_choice("weights", self.weights, _KEYS)
        check_count("knots", self._knots, 2)
        check_count("degree", self._degree, 0)
        if self.weights != "spline" and (self.knots, self.degree) != (None, None):
            raise ValueError(f"knots and degree need weights='spline', not {self.weights!r}")

    def init(self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Any:
        """Draw each set of weights independently, for examples of `input_shape`."""
        shape = self.output_shape(input_shape)
        if self.weights == "shared":
            return {"field": _parts.init(self.field, key, shape, dtype)}
        draw = jax.vmap(lambda key: _parts.init(self.field, key, shape, dtype))
        return {_KEYS[self.weights]: draw(jax.random.split(key, self._sets))}

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> Any:
        """Return `{}`, as there are no statistics."""
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return `input_shape`, or raise `ValueError` if the field does not suit it."""
        shape = _parts.shape_of(_parts.infer(self.field, _parts.batch_of(input_shape)))
        if shape != tuple(input_shape):
            raise ValueError(f"the field must keep its shape, but maps {input_shape} to {shape}")
        if jax.tree.leaves(_parts.init_state(self.field, shape, jnp.float32)):
            raise ValueError(
                "the field has statistics, such as BatchNorm's, but a NeuralODE keeps none; "
                "use a layer without them, or a Stack"
            )
        return shape

    def run(
        self,
        params: Any,
        state: Any,
        x: Array,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Array, Any]:
        """Return the batch `x` at time `t_final`, and `state` unchanged. See `Model.run`."""
        weights, field = self._weights(params), self._field(x, train, key)
        # The "mean" coarse rule keeps an interval's first integer, so a long step starts on time.
        indices = jnp.arange(self.steps, dtype=jnp.int32)

        def step(layer: tuple[Array, Any], u: Any, dt: Array) -> Any:
            index, own = layer
            if self.weights == "spline":
                return self._spline_step(field, weights, index, u, dt)
            return _METHODS[self.method](field)(weights if own is None else own, u, dt)

        def unpack(coarse: StepFunction, layer: tuple[Array, Any], u: Any, dt: Array) -> Any:
            index, own = layer
            if self.weights == "spline":
                own = self._spline_at(weights, self._start(index) + dt / 2)
            return coarse(weights if own is None else own, u, dt)

        own = weights if self.weights == "independent" else None
        u0 = (x, jnp.zeros_like(x)) if self.method == "verlet" else x
        final = unpacking(solve, unpack)(
            step, (indices, own), u0, t_final=float(self.t_final), solver=solver, adjoint=adjoint
        ).final
        return final[0] if self.method == "verlet" else final, state

    def penalty(
        self, params: Any, *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """As `ResNet.penalty`. A spline's coefficients count as layers, one knot's time apart."""
        # Under `jit`, `vmap` fails on NumPy constants that reach a custom VJP.
        weights = jax.tree.map(jnp.asarray, self._weights(params))

        def size(weights: Any) -> Array:
            return penalty_of(self.field, weights, tikhonov, time_derivative)

        if self.weights == "shared" or not jax.tree.leaves(weights):
            return size(weights)
        free = jax.tree.leaves(_parts.trainable(self.field, weights))
        moving = list(itertools.compress(jax.tree.leaves(weights), free))
        dt = self.t_final / (self._knots - 1 if self.weights == "spline" else self.steps)
        return jax.vmap(size)(weights).sum() + weighted(
            "time_derivative", time_derivative, lambda: layers.time_derivative(moving, dt)
        )

    def trainable(self, params: Any) -> Any:
        """Return `params` with False for each frozen leaf and True for the others."""
        return {name: _parts.trainable(self.field, weights) for name, weights in params.items()}

    @property
    def _knots(self) -> int:
        return 4 if self.knots is None else self.knots

    @property
    def _degree(self) -> int:
        return 3 if self.degree is None else self.degree

    @property
    def _sets(self) -> int:
        is_spline = self.weights == "spline"
        return coefficient_count(self._knots, self._degree) if is_spline else self.steps

    def _weights(self, params: Any) -> Any:
        name = _KEYS[self.weights]
        _parts.check_entries("params", params, [name])
        weights = params.get(name, {})
        if self.weights != "shared":
            needed = "steps" if self.weights == "independent" else "knots + degree - 1"
            with _parts.naming(f"{self.weights} weights have a depth of {needed}"):
                _parts.check_depth(f"params[{name!r}]", weights, self._sets)
        return weights

    def _field(self, x: Array, train: bool, key: Array | None) -> Field:
        state = _parts.init_state(self.field, self.output_shape(x.shape[1:]), x.dtype)
        # A stack inside the field cannot share the caller's mesh.
        options: dict[str, Any] = {"train": train, "key": key, "solver": solvers.Serial()}
        return lambda weights, u: _parts.run(self.field, weights, state, u, **options)[0]

    def _start(self, index: Array) -> Array:
        return index.astype(float) * (self.t_final / self.steps)

    def _spline_at(self, coefficients: Any, time: Array) -> Any:
        return spline_at(coefficients, time / self.t_final, self._knots, self._degree)

    def _spline_step(self, field: Field, coefficients: Any, index: Array, u: Any, dt: Array) -> Any:
        start = self._start(index)

        def timed_field(coefficients: Any, u: Array, time: Array) -> Array:
            # Constant pieces jump at their knots, where a step's ends often lie.
            time = time if self._degree else start + dt / 2
            return field(self._spline_at(coefficients, time), u)

        step = _METHODS[self.method](timed_field, time_dependent=True)
        return step((coefficients, start), u, dt)
