"""Reading and cutting jaxprs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core

Atom = Any  # a variable or a literal
Var = core.Var


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PLAIN_CALLS = names("closed_call eval_jaxpr jit")
# Inlining these loses their derivative rules, so it suits only programs that are about to run.
CALLS = PLAIN_CALLS | names("checkpoint custom_jvp_call custom_vjp_call remat remat2")
# Recomputing these costs less than a round trip through memory. Comparisons are not among them:
# their results are smaller than the values that they would be recomputed from.
CHEAP = names(
    """abs add add_any and broadcast_in_dim concatenate convert_element_type copy div
    dynamic_slice integer_pow iota max min mul neg not or pad pvary reshape rev
    select_n sign slice split square squeeze stop_gradient sub transpose"""
)


def trace(function: Callable[..., Any], *types: Any) -> tuple[core.Jaxpr, list[Any], Any]:
    """The program of `function`, what it closes over, and the pytree of its results' shapes.

    The program's first inputs are the values closed over.
    """
    # A new function each time, or JAX would reuse an old trace and the values that it saw.
    closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*types)
    jaxpr = closed.jaxpr
    jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return jaxpr, list(closed.consts), shapes


def evaluate(jaxpr: core.Jaxpr, *arguments: Any) -> list[Any]:
    return jax.core.eval_jaxpr(jaxpr, [], *arguments)


def is_program(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def is_call(equation: core.JaxprEqn) -> bool:
    """Whether it runs one program once. JAX's new calls are known by their parameter."""
    return equation.primitive.name in CALLS or "call_jaxpr" in equation.params


def opened(program: Any) -> core.Jaxpr:
    return program if isinstance(program, core.Jaxpr) else program.jaxpr


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of a program, those of nested programs included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def variables(atoms: Iterable[Atom]) -> list[core.Var]:
    """The atoms that are not literals, each once."""
    return list(dict.fromkeys(x for x in atoms if not isinstance(x, core.Literal)))


def among(atom: Atom, known: Collection[core.Var]) -> bool:
    return isinstance(atom, core.Var) and atom in known


def inlined(jaxpr: core.Jaxpr, calls: Collection[str] = CALLS) -> core.Jaxpr:
    """`jaxpr` with the programs of its `calls` written out."""
    written = []

    def write(program: core.Jaxpr, arguments: Sequence[Atom]) -> list[Atom]:
        known = dict(zip(program.invars, arguments, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Atom]:
            return [x if isinstance(x, core.Literal) else known[x] for x in atoms]

        for equation in program.eqns:
            if equation.primitive.name in calls and (inner := _called(equation)):
                results = write(inner, read(equation.invars))
            else:
                results = [core.Var(x.aval) for x in equation.outvars]
                written.append(equation.replace(invars=read(equation.invars), outvars=results))
            known.update(zip(equation.outvars, results, strict=True))
        return read(program.outvars)

    results = write(jaxpr, jaxpr.invars)
    return jaxpr.replace(outvars=results, eqns=written)


def _called(equation: core.JaxprEqn) -> core.Jaxpr | None:
    """The program of a call, unless it holds constants or the call places its values."""
    (inner,) = core.jaxprs_in_params(equation.params)
    placements = *equation.params.get("in_shardings", ()), *equation.params.get("out_shardings", ())
    is_placed = any(isinstance(x, jax.sharding.Sharding) for x in placements)
    return None if inner.constvars or is_placed else inner


def dependents(jaxpr: core.Jaxpr, sources: Iterable[core.Var]) -> set[core.Var]:
    """`sources`, and every variable that is computed from one."""
    reached = set(sources)
    for equation in jaxpr.eqns:
        if any(among(x, reached) for x in equation.invars):
            reached.update(equation.outvars)
    return reached


def section(jaxpr: core.Jaxpr, given: Sequence[core.Var], wanted: Sequence[Atom]) -> core.Jaxpr:
    """The part of `jaxpr` that computes `wanted` from `given`, which may be any of its values."""
    known, kept = set(given), []
    missing = set(variables(wanted)) - known
    for equation in reversed(jaxpr.eqns):
        if missing.intersection(equation.outvars):
            results = [core.Var(x.aval) if x in known else x for x in equation.outvars]
            kept.append(equation.replace(outvars=results))
            missing.update(set(variables(equation.invars)) - known)
    return jaxpr.replace(invars=list(given), outvars=list(wanted), eqns=kept[::-1])


def reads(jaxpr: core.Jaxpr) -> list[core.Var]:
    """The variables that a program's equations or results use."""
    return variables([*(x for equation in jaxpr.eqns for x in equation.invars), *jaxpr.outvars])


def border(jaxpr: core.Jaxpr, region: Collection[Var], wanted: Sequence[Atom]) -> list[Var]:
    """The values of `region` from which the rest of the program computes `wanted`."""
    return [x for x in reads(section(jaxpr, list(region), wanted)) if x in region]


def apply(equation: core.JaxprEqn, *arguments: Any) -> list[Any]:
    """Run one equation."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]
