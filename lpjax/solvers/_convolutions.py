"""Rewrites a program's convolutions into the one layout that a CPU runs fast inside a loop.

Outside loops XLA transposes other layouts itself. Inside them it falls back on a naive kernel that
is ten or more times slower, and the gradients of every convolution come in such layouts.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend import core


def with_fast_convolutions(function: Callable[..., Any]) -> Callable[..., Any]:
    def rewritten(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr = _rewrite(program.jaxpr)
        results = jax.core.eval_jaxpr(jaxpr, program.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any) -> Any:
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewrite_equation(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return value


def _rewrite_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive is not lax.conv_general_dilated_p:
        return equation.replace(params={k: _rewrite(v) for k, v in equation.params.items()})
    channels_last = jax.jit(functools.partial(_channels_last, equation.params))
    (call,) = jax.make_jaxpr(channels_last)(*(x.aval for x in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _channels_last(params: dict[str, Any], images: Array, kernel: Array) -> Array:
    (batch, channel, *space), (outputs, inputs, *window), result = params["dimension_numbers"]
    last = images.ndim - 1
    spatial = range(1, last)
    layout = lax.ConvDimensionNumbers(
        (0, last, *spatial), (last, last - 1, *range(last - 1)), (0, last, *spatial)
    )
    convolved = lax.conv_general_dilated_p.bind(
        images.transpose(batch, *space, channel),
        kernel.transpose(*window, inputs, outputs),
        **params | {"dimension_numbers": layout, "out_sharding": None},
    )
    return convolved.transpose(np.argsort([result[0], *result[2:], result[1]]))
