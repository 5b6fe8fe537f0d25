"""What in a body makes it unsafe to run out of order, on guessed states, or under `vmap`."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.jaxprs import among, opened

_COLLECTIVES = tuple(
    jaxprs.names("all_gather all_to_all axis_index pmax pmin ppermute psum reduce_scatter")
)
_FOREIGN = jaxprs.names("io_callback pure_callback")


@dataclasses.dataclass(frozen=True)
class Hazards:
    """What limits the ways in which a body may be run.

    Attributes:
        effects: it prints, writes or checks, which must happen once for each step and in order.
        open_loop: it has a loop that only the state ends, and a guessed state may not.
        callback: it calls Python, which may raise on a guessed state.
        batchable: `vmap` can run several steps at once, and gives the same results.
        axes: the named axes that it communicates over, or reads its place on.
    """

    effects: bool
    open_loop: bool
    callback: bool
    batchable: bool
    axes: frozenset[Hashable]

    @staticmethod
    def of(jaxpr: core.Jaxpr, state: Sequence[core.Var]) -> "Hazards":
        equations = list(jaxprs.equations(jaxpr))
        return Hazards(
            effects=has_effects(jaxpr),
            open_loop=_has_open_loop(jaxpr, state),
            callback=any(x.primitive.name in _FOREIGN for x in equations),
            batchable=all(map(_is_batchable, equations)),
            axes=frozenset(_free_axes(jaxpr)),
        )

    @property
    def needs_true_states(self) -> bool:
        return self.effects or self.open_loop or self.callback


def has_effects(jaxpr: core.Jaxpr) -> bool:
    return any(type(x).__name__ != "NamedAxisEffect" for x in jaxpr.effects)


def _has_open_loop(jaxpr: core.Jaxpr, state: Sequence[core.Var]) -> bool:
    jaxpr = jaxprs.inlined(jaxpr)
    guessed = jaxprs.dependents(jaxpr, state)
    for equation in jaxpr.eqns:
        if not any(among(x, guessed) for x in equation.invars):
            continue
        if _is_unbounded(equation) and any(among(x, guessed) for x in _what_ends(equation)):
            return True
        inner = core.jaxprs_in_params(equation.params)
        if any(_has_open_loop(program, program.invars) for program in inner):
            return True
    return False


def _loop_parts(loop: core.JaxprEqn) -> tuple[core.Jaxpr, core.Jaxpr, int]:
    test, body = (jaxprs.inlined(opened(loop.params[k])) for k in ("cond_jaxpr", "body_jaxpr"))
    return test, body, len(body.outvars)


def _what_ends(loop: core.JaxprEqn) -> Iterator[Any]:
    """The operands of a while loop that the number of its trips depends on."""
    test, body, count = _loop_parts(loop)
    own = loop.params["cond_nconsts"]
    tested = set(jaxprs.reads(jaxprs.section(test, test.invars, test.outvars)))
    yield from (
        x for x, inner in zip(loop.invars, test.invars[:own], strict=False) if inner in tested
    )
    read = {b for b, t in zip(body.invars[-count:], test.invars[own:], strict=True) if t in tested}
    while True:
        carried = [y for y, x in zip(body.outvars, body.invars[-count:], strict=True) if x in read]
        more = set(jaxprs.reads(jaxprs.section(body, body.invars, carried))) - read
        if not more:
            break
        read |= more
    yield from (x for x, inner in zip(loop.invars[own:], body.invars, strict=True) if inner in read)


def _is_unbounded(equation: core.JaxprEqn) -> bool:
    """Whether it is a while loop that does not also stop when a counter reaches a fixed number."""
    if equation.primitive.name != "while":
        return False
    test, body, count = _loop_parts(equation)
    makers = {x: e for e in (*test.eqns, *body.eqns) for x in e.outvars}
    updates = dict(
        zip(test.invars[-count:], zip(body.invars[-count:], body.outvars, strict=True), strict=True)
    )

    def made_by(atom: Any, *primitives: str) -> list[Any]:
        while among(atom, makers) and makers[atom].primitive.name == "pvary":
            (atom,) = makers[atom].invars
        if among(atom, makers) and makers[atom].primitive.name in primitives:
            return makers[atom].invars
        return []

    def constant(atom: Any) -> Any:
        (atom,) = made_by(atom, "convert_element_type") or [atom]
        while among(atom, makers) and makers[atom].primitive.name == "pvary":
            (atom,) = makers[atom].invars
        return atom.val if isinstance(atom, core.Literal) else None

    def counts_up(atom: Any) -> bool:
        if not among(atom, updates) or not jnp.issubdtype(atom.aval.dtype, jnp.integer):
            return False
        before, after = updates[atom]
        terms = made_by(after, "add")
        return bool(terms) and terms[0] is before and (constant(terms[1]) or 0) > 0

    def is_bound(condition: Any) -> bool:
        if sides := made_by(condition, "lt", "le"):
            return counts_up(sides[0]) and constant(sides[1]) is not None
        # A comparison of weakly typed values is converted before it is combined.
        return any(map(is_bound, made_by(condition, "and", "convert_element_type")))

    return not is_bound(test.outvars[0])


def _is_batchable(equation: core.JaxprEqn) -> bool:
    name = equation.primitive.name
    if name.startswith(("random_", "rng_")):
        # Under vmap, the generators other than Threefry draw from the first key alone.
        dtypes = [x.aval.dtype for x in equation.invars]  # type: ignore[attr-defined]
        keys = [str(d) for d in dtypes if jax.dtypes.issubdtype(d, jax.dtypes.prng_key)]
        return name.startswith("random_") and not any("rbg" in key for key in keys)
    # A branch that guards an unbounded loop becomes a select, which guards nothing.
    if name in _FOREIGN or name == "ffi_call" or _is_unbounded(equation):
        return False
    has_rule = equation.primitive in batching.fancy_primitive_batchers
    return has_rule or not equation.invars or any(core.jaxprs_in_params(equation.params))


def _free_axes(jaxpr: core.Jaxpr) -> set[Hashable]:
    """The axes of a program's collectives, but for those of its own `shard_map`s."""
    axes: set[Hashable] = set()
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith(_COLLECTIVES):
            named = equation.params.get("axes", equation.params.get("axis_name"))
            axes.update(named if isinstance(named, tuple) else [named])
        for inner in core.jaxprs_in_params(equation.params):
            axes |= _free_axes(inner) - set(equation.params.get("newly_manual_axes", ()))
    return {axis for axis in axes if not isinstance(axis, int)}
