"""Running a traced program on descriptions of its values."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from jax.extend import core

from lpjax.solvers._programs.jaxprs import is_call, is_program, opened

T = TypeVar("T")


class Rules(Protocol[T]):
    def constant(self, value: Any) -> T:
        """The description of a literal, or of an array that the program closes over."""

    def apply(self, equation: core.JaxprEqn, inputs: list[T]) -> list[T]:
        """The descriptions of an equation's results."""


def interpret(program: Any, inputs: Sequence[T], rules: Rules[T]) -> list[T]:
    """The descriptions of the results of a `Jaxpr` or `ClosedJaxpr`. Calls are followed inside."""
    jaxpr, constants = opened(program), map(rules.constant, getattr(program, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[T]:
        return [
            rules.constant(x.val) if isinstance(x, core.Literal) else known[x] for x in variables
        ]

    for equation in jaxpr.eqns:
        if is_call(equation):
            (called,) = filter(is_program, equation.params.values())
            results = interpret(called, read(equation.invars), rules)
        else:
            results = rules.apply(equation, read(equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
