"""Whether two programs compute the same, but for the number of examples."""

import dataclasses
import hashlib
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from lpjax.solvers._methods.pipeline.coupling.batch_axis import BatchAxis, Shape, shapes
from lpjax.solvers._methods.pipeline.coupling.interpret import interpret
from lpjax.solvers._programs.jaxprs import is_program, names, opened

_LENGTHS = names("limit_indices new_sizes shape slice_sizes sizes")
# When these keep the number of values they keep their order too, and JAX may leave them out.
_RESHAPES = names("broadcast_in_dim reduce_sum reshape squeeze")
# A larger array on a device is not copied to the host, and equals only itself.
_LARGEST_COMPARED = 2**16


def is_same(marked: core.ClosedJaxpr, axis: BatchAxis, real: core.ClosedJaxpr, size: int) -> bool:
    """Whether `real` is `marked` with `size` examples: operations, axes, shapes and constants."""
    numbers: dict[Hashable, int] = {}
    ours, theirs = _Numbering(numbers, axis.prime, size), _Numbering(numbers, 1, 1)
    return ours.results(marked) == theirs.results(real)


@dataclasses.dataclass(frozen=True)
class _Numbering:
    """Values that are computed alike get one number. A length of `old` counts as one of `new`."""

    numbers: dict[Hashable, int]
    old: int
    new: int

    def results(self, program: Any) -> tuple[int, ...]:
        inputs = [self._number(("input", i)) for i in range(len(opened(program).invars))]
        return tuple(interpret(program, inputs, self))

    def constant(self, value: Any) -> int:
        if isinstance(value, jax.Array) and not _is_readable(value):
            return self._number(("object", id(value)))
        array = np.asarray(value)
        return self._number((array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()))

    def apply(self, equation: core.JaxprEqn, inputs: list[int]) -> list[int]:
        name, params = equation.primitive.name, equation.params
        ins, outs = (
            tuple(map(self._resized, shapes(x))) for x in (equation.invars, equation.outvars)
        )
        keeps_order = name in _RESHAPES and not (name == "reshape" and params["dimensions"])
        if keeps_order and math.prod(ins[0]) == math.prod(outs[0]):
            return inputs[:1]  # Whatever uses the value notes its shape.
        how: Hashable
        if name == "reduce_sum":
            how = _long_axes(ins[0], params["axes"])
        elif name == "broadcast_in_dim":
            kept = zip(params["broadcast_dimensions"], ins[0], strict=True)
            how = _long_axes(outs[0], [axis for axis, length in kept if length != 1])
        else:
            how = ins, outs, tuple(self._plain(x, key) for key, x in sorted(params.items()))
        return [self._number((name, how, *inputs, i)) for i in range(len(outs))]

    def _plain(self, value: Any, key: str) -> Hashable:
        """A parameter, without the functions and shardings that cannot be compared."""
        if is_program(value):
            return self.results(value)
        if isinstance(value, tuple | list):
            items = self._resized(value) if key in _LENGTHS else value
            return tuple(self._plain(x, "") for x in items)
        return value if isinstance(value, int | float | str | np.generic | np.dtype) else None

    def _resized(self, shape: Shape) -> tuple[int, ...]:
        return tuple(n // self.old * self.new if n % self.old == 0 else n for n in shape)

    def _number(self, description: Hashable) -> int:
        return self.numbers.setdefault(description, len(self.numbers))


def _is_readable(x: jax.Array) -> bool:
    is_concrete = not isinstance(x, jax.core.Tracer) and x.is_fully_addressable
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return is_concrete and not is_key and x.size <= _LARGEST_COMPARED


def _long_axes(shape: Shape, named: Sequence[int]) -> Hashable:
    """The lengths other than 1, and whether each is that of a `named` axis."""
    return tuple((length, axis in named) for axis, length in enumerate(shape) if length != 1)
