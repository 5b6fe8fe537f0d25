"""Which operations leave the batch axis of their operands alone."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.extend import core

from lpjax.solvers._programs.jaxprs import apply, equations, is_call, names

Shape = Sequence[int]


_ELEMENTWISE = names(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp complex conj convert_element_type copy cos cosh digamma div
    eq eq_to erf erf_inv erfc exp exp2 expm1 floor ge gt imag integer_pow is_finite le le_to lgamma
    log log1p logistic lt lt_to max min mul ne neg nextafter not one_minus_square or polygamma pow
    real reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor"""
)
# These only move values or hold other programs, which are checked in their turn.
_HARMLESS = names(
    """broadcast_in_dim cond device_put name optimization_barrier pvary random_unwrap random_wrap
    reshard shard_map sharding_constraint squeeze transpose while"""
)
_AXIS_PARAMETERS = {
    "axes": """argmax argmin pmax pmin psum psum_invariant reduce_and reduce_max reduce_min
        reduce_or reduce_prod reduce_sum""",
    "axis": "cumlogsumexp cummax cummin cumprod cumsum split stack top_k unstack",
    "dimension": "concatenate iota sort",
    "dimensions": "rev",
}
_AXIS_PARAMETER = {name: key for key, text in _AXIS_PARAMETERS.items() for name in names(text)}
_WINDOWED = ("reduce_window", "select_and_")
_MOVING = names(
    "conv_general_dilated dynamic_slice dynamic_update_slice fft gather pad reshape slice tile"
)


@dataclasses.dataclass(frozen=True)
class BatchAxis:
    """The axis, in each value of a program, whose length is a multiple of `prime`."""

    prime: int

    def is_in(self, jaxpr: core.Jaxpr) -> bool:
        variables = [x for eqn in equations(jaxpr) for x in (*eqn.invars, *eqn.outvars)]
        return self.is_in_any([*jaxpr.invars, *variables])

    def is_in_any(self, variables: Sequence[Any]) -> bool:
        return any(map(self._of, shapes(variables)))

    def is_left_alone(self, equation: core.JaxprEqn) -> bool:
        name, params = equation.primitive.name, equation.params
        ins, outs = shapes(equation.invars), shapes(equation.outvars)
        marked = [self._of(shape) for shape in (*ins, *outs)]
        if any(len(axes) > 1 for axes in marked):
            return False
        if not any(marked) or name in _ELEMENTWISE | _HARMLESS or is_call(equation):
            return True
        if name in _AXIS_PARAMETER:
            named = params[_AXIS_PARAMETER[name]]
            shape = outs[0] if name in ("iota", "stack") else ins[0]
            return self._avoids(shape, named if isinstance(named, Iterable) else [named])
        if name in ("random_bits", "random_fold_in", "random_split"):
            # Under vmap, the other generators draw from the whole batch of keys.
            is_threefry = str(equation.invars[0].aval.dtype) == "key<fry>"  # type: ignore
            return is_threefry and not self._of(params.get("shape", ()))
        if name == "scan":
            return not self._of([params["length"]])
        if name == "triangular_solve":  # The examples may be right-hand sides.
            return not marked[0] and self._avoids(ins[1], [len(ins[1]) - 1 - params["left_side"]])
        if name == "dot_general":
            return self._avoids(ins[0], params["dimension_numbers"][0][0])
        if name not in _MOVING and not name.startswith(("scatter", *_WINDOWED)):
            return self._is_its_own_vmap(equation)
        # The rest have the batch in their first operand and in their result, at one length.
        if name != "gather" and not (marked[0] and marked[len(ins)]):
            return False
        return self._moves_nothing(name, params, ins, outs[0])

    def _moves_nothing(self, name: str, params: Any, ins: list[Shape], out: Shape) -> bool:
        if name == "gather":
            paired = params["dimension_numbers"].operand_batching_dims
            sizes = params["slice_sizes"]
            return all(i in paired or sizes[i] == ins[0][i] for i in self._of(ins[0]))
        (axis,), (out_axis,) = self._of(ins[0]), self._of(out)
        if name == "reshape":  # Each example's values stay together if this product stays.
            before = math.prod(ins[0][:axis]) == math.prod(out[:out_axis])
            return before and params["dimensions"] is None
        if ins[0][axis] != out[out_axis]:
            return False
        if name == "conv_general_dilated":
            is_batch = axis == params["dimension_numbers"].lhs_spec[0]
            return is_batch and not self._of(ins[1]) and params["batch_group_count"] == 1
        if name == "pad":
            return params["padding_config"][axis] == (0, 0, 0)
        if name == "fft":
            return axis < len(out) - len(params["fft_lengths"])
        if name == "dynamic_update_slice":
            return ins[0][axis] == ins[1][axis]
        if name.startswith("scatter"):
            numbers = params["dimension_numbers"]
            window = [ins[2][i] for i in numbers.update_window_dims]
            is_whole = ins[0][axis] in window and axis not in numbers.inserted_window_dims
            return is_whole or axis in numbers.operand_batching_dims
        if name.startswith(_WINDOWED):
            keys = "window_dimensions", "window_strides", "padding"
            return [params[key][axis] for key in keys] == [1, 1, (0, 0)]
        return True

    def _is_its_own_vmap(self, equation: core.JaxprEqn) -> bool:
        """Whether `vmap` makes this very operation of one example's, whatever its name."""
        axes = [self._of(shape) for shape in shapes(equation.outvars)]
        # Generators may draw from a whole batch of keys, and programs may do anything.
        is_opaque = equation.primitive.name.startswith(("random_", "rng_")) or equation.effects
        if is_opaque or any(core.jaxprs_in_params(equation.params)) or not (axes and all(axes)):
            return False
        (axis,), out = axes[0], shapes(equation.outvars)[0]
        types, in_axes = [], []
        for x, shape in zip(equation.invars, shapes(equation.invars), strict=True):
            if len(shape) == len(out) and shape[axis] == 1:  # It is broadcast to every example.
                shape = (*shape[:axis], out[axis], *shape[axis + 1 :])
            types.append(jax.ShapeDtypeStruct(shape, getattr(x.aval, "dtype", bool)))
            in_axes.append(next(iter(self._of(shape)), None))
        mapped = jax.vmap(lambda *xs: apply(equation, *xs), tuple(in_axes), [x for (x,) in axes])
        try:
            (made,) = jax.make_jaxpr(mapped)(*types).eqns
            is_same = made.primitive is equation.primitive and made.params == equation.params
        except Exception:  # It has no such form for one example, or no batching rule.
            return False
        return is_same and shapes(made.outvars) == shapes(equation.outvars)

    def _of(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if size and size % self.prime == 0]

    def _avoids(self, shape: Shape, axes: Iterable[Any]) -> bool:
        return set(self._of(shape)).isdisjoint(axes)


def shapes(variables: Sequence[Any]) -> list[Shape]:
    return [getattr(x.aval, "shape", ()) for x in variables]
