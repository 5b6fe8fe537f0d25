"""Compares a backward pass with central differences."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from lpjax._checks import check_count, check_flags, check_positive
from lpjax._tabulate import text_table
from lpjax.layers._arguments import is_float
from lpjax.layers._check_subject import as_function, rounds_arrays
from lpjax.layers._protocols import Shape

# Tried in turn: a long step can cross a kink, and a short one drowns in rounding.
_STEPS = (1e-6, 1e-4, 1e-8, 1e-10)
# A slope below this share of the result's size is compared absolutely, since it may be all noise.
_FLOOR = 1e-4
_TOO_COARSE = (
    "which is too coarse for differences. Layers compute in the dtype of their input, so pass the "
    "batch as an argument rather than in a closure, and leave out any cast"
)

Floats = NDArray[np.float64]


@dataclass(frozen=True, repr=False)
class GradientReport:
    """Each array's relative error and shape, by name. True if all passed; prints as a table."""

    errors: dict[str, float]
    shapes: dict[str, Shape]
    rtol: float

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(name for name, error in self.errors.items() if not error <= self.rtol)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        failures = self.failures
        rows = [
            (name, self.shapes[name], f"{error:.1e}", "FAILED" if name in failures else "ok")
            for name, error in self.errors.items()
        ]
        table = text_table(("array", "shape", "error", ""), rows, "<<<<")
        return f"{table}\n{len(failures)} of {len(self.errors)} above {self.rtol:g}"


def check_gradients(
    function: Any,
    *args: Any,
    rtol: float = 1e-6,
    directions: int = 8,
    seed: int = 0,
    train: bool = True,
) -> GradientReport:
    """Check the gradient of `function(*args)` for every floating-point leaf of `args`, in float64.

    `function` may also be a layer or a model, followed by `params, x` or, if it has a state, by
    `params, state, x`. That runs with a fixed key, in the mode `train`, and a graph's objective is
    checked with its outputs. Frozen weights, and inputs that a cost reads, are left out. Anywhere
    else, a loss's targets fail, because they get no gradient: close over them.

    An array of up to `directions` entries is checked entry by entry, and a larger one along that
    many random directions, each of which moves all its entries.

    The gradient is compared with central differences, so a point exactly on a kink fails. Pass the
    batch as an argument, so that it is converted to float64 too.
    """
    check_positive("rtol", rtol)
    check_count("directions", directions)
    check_count("seed", seed, minimum=0)
    check_flags(train=train)
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        function, args, free = as_function(function, jax.tree.map(_widen, args), seed, train)
        named, structure = jax.tree.flatten_with_path(args)
        leaves = [leaf for _, leaf in named]
        checked = (i for i, wanted in enumerate(free) if wanted and is_float(leaves[i]))
        point = {i: leaves[i] for i in checked if leaves[i].size}
        if not point:
            raise ValueError("check_gradients needs an argument that holds floating-point values")

        @jax.jit
        def evaluate(values: dict[int, Array]) -> Array:
            merged = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
            return _as_vector(function(*jax.tree.unflatten(structure, merged)))

        result = np.asarray(evaluate(point))
        # Unequal weights, because a plain sum hides errors, as it does all of a softmax's.
        weights = rng.standard_normal(result.shape)
        gradient = jax.jit(jax.grad(lambda values, w: evaluate(values) @ w))(point, weights)

        def error(i: int) -> float:
            def change(delta: Floats) -> float:
                up, down = (np.asarray(evaluate(point | {i: x + d})) for d in (delta, -delta))
                return float((up - down) @ weights)

            x = np.asarray(point[i])
            scale = max(math.sqrt(np.mean(x**2)), 1.0)
            probes = (scale * probe for probe in _probes(x.shape, directions, rng))
            floor = _FLOOR * float(np.linalg.norm(result))
            return _compare(change, np.asarray(gradient[i]), probes, floor, rtol)

        names = {i: _name(function, named[i][0]) for i in point}
        with np.errstate(all="ignore"):  # What is not finite is reported as a failure.
            errors = {names[i]: error(i) for i in point}
        report = GradientReport(errors, {names[i]: x.shape for i, x in point.items()}, rtol)
        if not report and rounds_arrays(evaluate, point):
            raise ValueError(f"the function rounds float64 to a lower precision, {_TOO_COARSE}")
    return report


def _compare(
    change: Callable[[Floats], float],
    gradient: Floats,
    probes: Iterator[Floats],
    floor: float,
    rtol: float,
) -> float:
    """The norm of the slopes' errors over the norm of the slopes."""
    pairs = []
    for probe in probes:
        claimed, measured = float(np.vdot(gradient, probe)), math.nan
        for step in _STEPS:
            slope = change(step * probe) / (2 * step)
            if math.isnan(measured) or abs(slope - claimed) < abs(measured - claimed):
                measured = slope
            if abs(measured - claimed) <= rtol * abs(claimed) / 10:
                break
        pairs.append((claimed, measured))
    analytic, numeric = np.transpose(pairs)
    size = max(math.hypot(*analytic), math.hypot(*numeric), floor, np.finfo(float).tiny)
    return float(math.hypot(*(numeric - analytic)) / size)


def _probes(shape: Shape, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    size = math.prod(shape)
    if size <= count:
        return iter(np.eye(size).reshape(size, *shape))
    return (rng.standard_normal(shape) for _ in range(count))


def _widen(leaf: Any) -> Any:
    if isinstance(leaf, complex) or (hasattr(leaf, "shape") and jnp.iscomplexobj(leaf)):
        raise TypeError("check_gradients takes real arguments; pass the two parts separately")
    return jnp.asarray(np.asarray(leaf, np.float64)) if is_float(leaf) else leaf


def _as_vector(result: Any) -> Array:
    parts = [jnp.ravel(leaf) for leaf in jax.tree.leaves(result) if is_float(leaf)]
    if not parts:
        raise ValueError("the function returns no floating-point value, so it has no gradient")
    if narrow := [part.dtype for part in parts if part.dtype != jnp.float64]:
        raise ValueError(f"the function returns {narrow[0]} for float64 arguments, {_TOO_COARSE}")
    return jnp.concatenate(parts)


def _name(function: Callable[..., Any], path: Any) -> str:
    """Such as params['hidden']['w'], with the argument named as in the function's signature."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in callables have no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    position = path[0].idx
    argument = names[position] if position < len(names) else f"args[{position}]"
    return argument + jax.tree_util.keystr(path[1:])
