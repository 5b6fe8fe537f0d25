"""Replacing the operations of a program, in its nested programs too."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend import core

from lpjax.solvers._programs import jaxprs

Kernel = Callable[..., Any]  # of an operation's parameters, and then its operands
Rule = Callable[[core.JaxprEqn], Kernel | None]


def rewritten(rule: Rule, function: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    """`function(*arguments)`, with each operation that the rule has a kernel for replaced."""
    jaxpr, closure, _ = jaxprs.trace(function, *arguments)

    @functools.cache  # A step that is called from many places stays one function.
    def program(value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return value.replace(eqns=[rewrite(equation) for equation in value.eqns])
        return value.replace(jaxpr=program(value.jaxpr))

    def parameter(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(parameter, value))
        if isinstance(value, tuple) and any(map(jaxprs.is_program, value)):  # a named one
            return type(value)(*map(parameter, value))
        return program(value) if jaxprs.is_program(value) else value

    def rewrite(equation: core.JaxprEqn) -> core.JaxprEqn:
        if equation.primitive.name == "pallas_call":  # Its author has tuned it.
            return equation
        if (kernel := rule(equation)) is None:
            return equation.replace(params={k: parameter(v) for k, v in equation.params.items()})
        with equation.ctx.manager:
            replacement = jax.jit(functools.partial(kernel, equation.params))
            (call,) = jax.make_jaxpr(replacement)(*(x.aval for x in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    return jaxprs.evaluate(program(jaxpr), *closure, *arguments)


def is_plain(equation: core.JaxprEqn) -> bool:
    """Whether an operation can be written out: on unsharded floats of one wide type."""
    avals: list[Any] = [x.aval for x in (*equation.invars, equation.outvars[0])]
    # Narrower types must keep the wide accumulator that a real product has.
    is_wide = {x.dtype.name for x in avals} in ({"float32"}, {"float64"})
    return is_wide and all(axis is None for x in avals for axis in x.sharding.spec)
