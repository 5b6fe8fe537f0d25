"""Counters, keys and running sums, which never forget their start, cut out of a body.

With `n += 1; h = f(h, n); total += h @ h`, an early loop counts, the main one reads the counts and
updates `h`, and a late one adds up the products that the main one hands it.
"""

from typing import Any, NamedTuple

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body, Operands, Results, flat
from lpjax.solvers._programs.jaxprs import among, names
from lpjax.solvers._programs.workload import least_to_store, size_in_bytes
from lpjax.solvers._trees import is_continuous, pick

_ACCUMULATIONS = names("add add_any convert_element_type max min pvary sub")
# What one loop hands to the next for each step may be larger than the main state by this much.
_SPARE_BYTES = 64


class Part(NamedTuple):
    """One of the loops that together do the work of a body.

    Its inputs are those of the body, followed by the `ys` of all the parts before it.
    """

    leaves: list[bool]  # of the body's state, which are its own
    body: Body
    is_main: bool


class Peeled(NamedTuple):
    parts: list[Part]
    ys: list[int]  # where each of the body's `ys` is among those of all the parts


def peeled(body: Body) -> Peeled:
    """An early loop for what the main one reads, and a late one for what reads it, if any."""
    body = body.written_out
    jaxpr, (shared, state, xs), outputs = body.jaxpr, body.inputs, body.outputs
    early, late = _early_and_late(body)
    main = [not (a or b) for a, b in zip(early, late, strict=True)]
    limit = size_in_bytes(x.aval for x in pick(state, main)) + _SPARE_BYTES
    whole = Peeled([Part([True] * len(state), body, True)], list(range(len(outputs.ys))))
    if all(main) or not any(main):
        return whole

    of_late = jaxprs.dependents(jaxpr, pick(state, late))
    late_ys = [y for y in outputs.ys if among(y, of_late)]
    late_sums = outputs.sums if any(among(x, of_late) for x in outputs.sums) else []
    late_results = Results(pick(outputs.state, late), late_ys, late_sums)
    changing = jaxprs.dependents(jaxpr, [*state, *xs]) - of_late - {*xs, *pick(state, early)}
    terms = least_to_store(jaxpr, jaxprs.border(jaxpr, changing, flat(late_results)), changing)
    main_ys = [y for y in outputs.ys if not among(y, of_late)]
    main_ys += [x for x in terms if not any(x is y for y in main_ys)]
    main_results = Results(pick(outputs.state, main), main_ys, [] if late_sums else outputs.sums)
    others = flat(main_results) + flat(late_results)
    counters = jaxprs.border(jaxpr, set(pick(state, early)), others)
    if size_in_bytes(x.aval for x in (*terms, *counters)) > limit:
        return whole

    parts, inputs = [], list(xs)
    for leaves, results in (
        (early, Results(pick(outputs.state, early), counters, [])),
        (main, main_results),
        (late, late_results),
    ):
        if any(leaves):
            own = Operands(shared, pick(state, leaves), _distinct(inputs, pick(state, leaves)))
            parts.append(Part(leaves, body.section(own, results), leaves is main))
            inputs += results.ys
    places = {id(y): place for place, y in enumerate(inputs[len(xs) :])}
    return Peeled(parts, [places[id(y)] for y in outputs.ys])


def _early_and_late(body: Body) -> tuple[list[bool], list[bool]]:
    """The lasting leaves that read no others, and those that no others read."""
    jaxpr, state, after = body.jaxpr, body.inputs.state, body.outputs.state
    makers = {x: e for e in jaxpr.eqns for x in e.outvars}
    reached = [jaxprs.dependents(jaxpr, [x]) for x in state]
    reads = [{j for j, x in enumerate(reached) if among(y, x)} for y in after]

    def accumulates(i: int, atom: Any) -> bool:
        if atom is state[i]:
            return True
        if not among(atom, makers) or makers[atom].primitive.name not in _ACCUMULATIONS:
            return False
        own = [x for x in makers[atom].invars if among(x, reached[i])]
        return len(own) == 1 and accumulates(i, own[0])

    # A leaf that feeds back through others is no mere sum, and the closures below drop it.
    lasting = {
        i
        for i, x in enumerate(state)
        if (i in reads[i] and not is_continuous(x.aval)) or accumulates(i, after[i])
    }
    early = set(lasting)
    while dropped := {i for i in early if not reads[i] <= early}:
        early -= dropped
    late = lasting - early
    while dropped := {j for i, read in enumerate(reads) if i not in late for j in read & late}:
        late -= dropped
    return [i in early for i in range(len(state))], [i in late for i in range(len(state))]


def _distinct(atoms: list[Any], taken: list[Any]) -> list[Any]:
    """Inputs for a program, with a new variable for each literal or repeated one."""
    seen, inputs = set(taken), []
    for atom in atoms:
        is_new = isinstance(atom, jaxprs.Var) and atom not in seen
        inputs.append(atom if is_new else jaxprs.Var(atom.aval))
        seen.add(inputs[-1])
    return inputs
