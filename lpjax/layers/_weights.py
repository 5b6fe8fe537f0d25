"""What the layers with weights share: one array per input, one bias, and how they start."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax.layers import initialisers
from lpjax.layers._arguments import as_floats
from lpjax.layers._bias import add_bias
from lpjax.layers._protocols import Shape
from lpjax.layers.initialisers import Initialiser

Inputs = ArrayLike | tuple[ArrayLike, ...]
WeightInit = Initialiser | tuple[Initialiser, ...] | None


def has_several(input_shape: Any) -> bool:
    """Whether `input_shape` is a tuple of shapes."""
    return any(isinstance(entry, Sequence) for entry in input_shape)


def shapes_of(input_shape: Any) -> list[Shape]:
    """Return the shape of each input."""
    return list(map(tuple, input_shape if has_several(input_shape) else [input_shape]))


def are_several(w: Any, rank: int) -> bool:
    """Whether `w` holds one array of weights per input, rather than the rows of a single one."""
    return isinstance(w, tuple | list) and any(getattr(part, "ndim", 0) >= rank for part in w)


def inputs_of(x: Any, w: Any, rank: int) -> list[Any]:
    """Return the inputs of a layer whose weights are `w`."""
    count = len(w) if are_several(w, rank) else None
    if (len(x) if isinstance(x, tuple | list) else None) != count:
        wanted = "one array" if count is None else f"a tuple of {count} arrays"
        got = f"a {type(x).__name__} of {len(x)}" if isinstance(x, tuple | list) else "one array"
        raise ValueError(f"these weights need {wanted} as their input, got {got}")
    return [x] if count is None else list(x)


def sum_over_inputs(
    linear: Callable[[int, Array, Array], Array], x: Any, w: Any, b: Any, rank: int
) -> Array:
    """Return Σᵢ linear(i, xᵢ, wᵢ) + b, in the dtype of the first input."""
    xs, ws = (inputs_of(x, w, rank), w) if are_several(w, rank) else ([x], [w])
    *arrays, b = as_floats(*(as_floats(x)[0] for x in xs), *ws, b)
    terms = [linear(i, arrays[i], arrays[len(xs) + i]) for i in range(len(xs))]
    common_shape([term.shape for term in terms])
    return add_bias(reduce(jnp.add, terms), b)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """Return the shape of the result that each input gives, which must be the same for all."""
    if len(set(shapes)) > 1:
        raise ValueError(f"the inputs' results are summed, but their shapes differ: {shapes}")
    return shapes[0]


class Weighted:
    """Fresh weights for a frozen dataclass with these options.

    Attributes:
        weight_init: An initialiser, or a tuple with one per input. By default weights are normal
            with variance 1 / fan-in, counted over all inputs.
        bias_init: An initialiser. By default biases are zero.
    """

    weight_init: WeightInit
    bias_init: Initialiser | None

    def __post_init__(self) -> None:
        if isinstance(self.weight_init, Sequence) and not isinstance(self.weight_init, str):
            object.__setattr__(self, "weight_init", tuple(self.weight_init))
        for initialiser in self._weight_inits(1):
            _check_initialiser("weight_init", initialiser)
        _check_initialiser("bias_init", self.bias_init)

    def _weight_inits(self, count: int) -> tuple[Initialiser | None, ...]:
        chosen = self.weight_init
        return chosen if isinstance(chosen, tuple) else (chosen,) * count

    def _draw(
        self,
        key: Array,
        input_shape: Any,
        shapes: Sequence[Shape],
        bias_shape: Shape,
        dtype: DTypeLike,
        positions: Shape = (),
    ) -> dict[str, Any]:
        """Draw weights of `shapes`, one per input, afresh for each of `positions`, and a bias."""
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ValueError(f"weights need a floating-point dtype, got {jnp.dtype(dtype)}")
        if len(chosen := self._weight_inits(len(shapes))) != len(shapes):
            raise ValueError(f"weight_init has {len(chosen)} entries for {len(shapes)} inputs")
        fan_in = sum(math.prod(shape[:-1]) for shape in shapes)

        def draw(initialiser: Initialiser | None, shape: Shape, key: Array) -> Array:
            if initialiser is not None:
                return _call("weight_init", initialiser, key, shape, dtype)
            return (jax.random.normal(key, shape, jnp.float32) / math.sqrt(fan_in)).astype(dtype)

        def draw_everywhere(initialiser: Initialiser | None, shape: Shape, key: Array) -> Array:
            if not positions:
                return draw(initialiser, shape, key)
            keys = jax.random.split(key, math.prod(positions))
            return jax.vmap(lambda k: draw(initialiser, shape, k))(keys).reshape(positions + shape)

        several = has_several(input_shape)
        keys = [jax.random.fold_in(key, 1 + i) for i in range(len(shapes))] if several else [key]
        w = tuple(map(draw_everywhere, chosen, shapes, keys))
        if self.bias_init is None:
            b = jnp.zeros(bias_shape, dtype)
        else:
            # Folding in a small number would repeat one of the keys that `split` gives.
            b = _call(
                "bias_init", self.bias_init, jax.random.fold_in(key, 2**31 - 1), bias_shape, dtype
            )
        return {"w": w if several else w[0], "b": b}


def _check_initialiser(name: str, value: Any) -> None:
    if value is initialisers.normal or value is initialisers.constant:
        raise ValueError(f"{name} needs the result of a call, such as {value.__name__}(0.1)")
    if value is not None and not callable(value):
        raise ValueError(
            f"{name} must be a function (key, shape, dtype) -> array, such as those of "
            f"lpjax.layers.initialisers, got {value!r}"
        )


def _call(name: str, initialiser: Initialiser, key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    wanted = jax.dtypes.canonicalize_dtype(dtype)
    result = initialiser(key, shape, wanted)
    found = getattr(result, "shape", None), getattr(result, "dtype", None)
    if found[0] != shape or found[1] != wanted:
        raise ValueError(
            f"{name} must return an array of shape {shape} and dtype {wanted}, "
            f"but {initialiser!r} gave shape {found[0]} and dtype {found[1]}"
        )
    return jnp.asarray(result)
