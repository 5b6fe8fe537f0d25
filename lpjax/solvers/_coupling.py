"""Whether a step treats the examples of a batch independently, so that the batch can be split.

The step is traced with a symbolic batch size, which marks the batch axis of every value. Each
operation must then be one that is known to leave that axis alone.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax import export
from jax.extend import core

from lpjax.solvers._state import Leaves
from lpjax.solvers._step import equations

# An operation with no other parameters than these names no axis, and works element by element.
_ELEMENTWISE_PARAMETERS = frozenset(
    "accuracy exponent_bits mantissa_bits name new_dtype out_dtype out_sharding rounding_method "  # noqa: SIM905
    "sharding weak_type y".split()
)
_HARMLESS = frozenset(
    """broadcast_in_dim checkpoint closed_call cond custom_jvp_call custom_vjp_call jit pmax pmin
    psum psum_invariant pvary random_fold_in random_split random_unwrap random_wrap remat remat2
    reshard sharding_constraint squeeze transpose while""".split()  # noqa: SIM905
)
_AXIS_PARAMETERS = {
    "axes": "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum",
    "axis": "cumlogsumexp cummax cummin cumprod cumsum split stack top_k unstack",
    "dimension": "concatenate iota sort",
    "dimensions": "rev",
}
_AXIS_PARAMETER = {name: key for key, names in _AXIS_PARAMETERS.items() for name in names.split()}


def coupling(step: Callable[[Leaves], Leaves], state: Leaves, batched: list[bool]) -> str | None:
    """Why axis 0 of the `batched` leaves of `state` cannot be split, or None if it can."""
    (size,) = export.symbolic_shape("batch")
    shapes = [
        jax.ShapeDtypeStruct((size, *x.shape[1:]) if split else x.shape, x.dtype)
        for x, split in zip(state, batched, strict=True)
    ]
    try:
        program = jax.make_jaxpr(step)(shapes)
    except Exception:  # The step ran with the real batch, so whatever this is, the size caused it.
        return (
            "the step works only at the whole batch's size (arrays with a value for each example "
            "belong in u0)"
        )
    if [x.shape for x in program.out_avals] != [x.shape for x in shapes]:
        return "the step does not keep the examples on axis 0 of the state"
    for equation in equations(program.jaxpr):
        name = equation.primitive.name
        if name == "dim_as_value":
            return "the step computes with the number of examples, as a mean over them does"
        if not _leaves_batch_alone(equation):
            return f"the step may mix the examples, or tell them apart, in {name!r}"
    return None


def _leaves_batch_alone(equation: core.JaxprEqn) -> bool:
    name, params = equation.primitive.name, equation.params
    ins, outs = _shapes(equation.invars), _shapes(equation.outvars)
    marked = [_batch_axes(shape) for shape in (*ins, *outs)]
    if any(len(axes) > 1 for axes in marked):
        return False
    if not any(marked) or name in _HARMLESS:
        return True
    if name in _AXIS_PARAMETER:
        named = params[_AXIS_PARAMETER[name]]
        shape = outs[0] if name in ("iota", "stack") else ins[0]
        return _avoids(shape, named if isinstance(named, Iterable) else [named])
    if name == "reshape":
        return params["dimensions"] is None and _before_batch(ins[0]) == _before_batch(outs[0])
    if name == "dot_general":
        return _avoids(ins[0], params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        others = params["dimension_numbers"].lhs_spec[1:]
        return _avoids(ins[0], others) and not marked[1] and params["batch_group_count"] == 1
    if name in ("slice", "dynamic_slice"):
        return all(ins[0][axis] == outs[0][axis] for axis in marked[0])
    if name == "dynamic_update_slice":
        return all(ins[0][axis] == ins[1][axis] for axis in marked[0])
    if name == "pad":
        padded = [i for i, widths in enumerate(params["padding_config"]) if widths != (0, 0, 0)]
        return _avoids(outs[0], padded) and _avoids(ins[0], padded)
    if name.startswith("reduce_window"):
        keys = "window_dimensions", "window_strides", "base_dilation", "padding"
        return all([params[key][axis] for key in keys] == [1, 1, 1, (0, 0)] for axis in marked[0])
    if name == "gather":
        paired, sizes = params["dimension_numbers"].operand_batching_dims, params["slice_sizes"]
        return all(axis in paired or sizes[axis] == ins[0][axis] for axis in marked[0])
    if name == "scan":
        return not export.is_symbolic_dim(params["length"])
    if name == "random_bits":
        return not _batch_axes(params["shape"])
    aligned = all(axes in ([], marked[-1]) for axes in marked)
    return aligned and set(params) <= _ELEMENTWISE_PARAMETERS


def _shapes(variables: Sequence[Any]) -> list[Sequence[Any]]:
    return [getattr(x.aval, "shape", ()) for x in variables]


def _batch_axes(shape: Sequence[Any]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if export.is_symbolic_dim(size)]


def _avoids(shape: Sequence[Any], axes: Iterable[int]) -> bool:
    return set(_batch_axes(shape)).isdisjoint(axes)


def _before_batch(shape: Sequence[Any]) -> int:
    """A reshape that keeps this product keeps each example's values together."""
    return math.prod(shape[: _batch_axes(shape)[0]])
