"""The stand-in for `flax.linen.scan`."""

from collections.abc import Callable, Mapping
from typing import Any

from flax.core import FrozenDict
from flax.linen.transforms import lift_transform

import lpjax
from lpjax.flax._linen_lift import LiftedSolve
from lpjax.models.internal import AUTO, Solve
from lpjax.solvers import Solver

_EMPTY: Mapping[Any, Any] = FrozenDict()


def scan(
    target: Any,
    variable_axes: Mapping[Any, Any] = _EMPTY,
    variable_broadcast: Any = False,
    variable_carry: Any = False,
    split_rngs: Mapping[Any, bool] = _EMPTY,
    in_axes: Any = 0,
    out_axes: Any = 0,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
    data_transform: Callable[..., Any] | None = None,
    metadata_params: Mapping[Any, Any] = _EMPTY,
    methods: Any = None,
    *,
    check_constancy_invariants: bool = True,
    solver: Solver = AUTO,
    adjoint: Solver | None = None,
    t_final: Any = None,
    solve: Solve = lpjax.solve,
) -> Any:
    """Like `flax.linen.scan`, with its arguments, but the layers are run by `lpjax.solve`.

    The variables, the weights that `init` draws and the random draws are those of `nn.scan`.
    The block may return `x` or `(x, y)`, and the stack returns the same form. Keyword arguments of
    the call go to every layer. `out_axes=nn.broadcast` is not supported. A block whose variables
    are all broadcast is a recurrence, and only there does `unroll` affect more than `init`.

    Args:
        solver, adjoint: the solvers of the forward and the backward pass.
        t_final: scales each block's increment, `block(x) - x`, by `t_final / length`. An
            element that is infinite before and after the block, as in a mask, stays so.
        solve: stands in for `lpjax.solve`, as the one from `lpjax.value_and_grad` does.
    """
    options = {"solver": solver, "adjoint": adjoint, "t_final": t_final, "solve": solve}

    # Flax names the new class, and so its variables, after this function.
    def scan(body: Callable[..., Any], **arguments: Any) -> LiftedSolve:
        return LiftedSolve(body, defaults | arguments, options)

    defaults = {
        "variable_axes": variable_axes,
        "variable_broadcast": variable_broadcast,
        "variable_carry": variable_carry,
        "split_rngs": split_rngs,
        "in_axes": in_axes,
        "out_axes": out_axes,
        "length": length,
        "reverse": reverse,
        "unroll": unroll,
        "data_transform": data_transform,
        "metadata_params": metadata_params,
        "check_constancy_invariants": check_constancy_invariants,
    }
    return lift_transform(scan, target, methods=methods)
