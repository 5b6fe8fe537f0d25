"""How JAX differentiates, transposes, splits and prunes a loop."""

import functools
from itertools import compress
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, partial_eval

from lpjax._linear import LinearMap, Sparse, linear_call
from lpjax.solvers._autodiff.adjoint import pull
from lpjax.solvers._autodiff.batching import batch
from lpjax.solvers._autodiff.linearise import Linearisation, has, of_each_step, present
from lpjax.solvers._autodiff.primitive import Call, loop_p, run_loop
from lpjax.solvers._autodiff.recording import Recording
from lpjax.solvers._autodiff.tangent import push
from lpjax.solvers._methods.run import run_plainly
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Operands, Results, flat
from lpjax.solvers._programs.jaxprs import among
from lpjax.solvers._trees import Leaves, cut, is_continuous, pick, put, spread, types_of

__all__ = ["run_loop"]  # With this module imported, it has all its rules.


def _jvp(leaves: Leaves, tangents: list[Any], *, call: Call, **_: Any) -> tuple[Leaves, list[Any]]:
    pairs = zip(leaves, tangents, strict=True)
    sparse = [None if type(t) is ad.Zero or not is_continuous(x) else t for x, t in pairs]
    results, changes = _first_derivative(call, leaves, sparse) or _by_scans(call, leaves, sparse)
    changes = changes + [None] * (len(results) - len(changes))
    pairs = zip(results, changes, strict=True)
    return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) if t is None else t for x, t in pairs]


def _first_derivative(call: Call, leaves: Leaves, sparse: Sparse) -> tuple[Leaves, Sparse] | None:
    if call.loop.adjoint is None:
        return None
    inputs, tangents = call.inputs.unflatten(leaves), call.inputs.unflatten(sparse)
    moving = Operands(*map(has, tangents.operands))
    linear = Linearisation(call.loop.body, types_of(inputs.operands.shared), moving)
    if linear.needs_plain_scan:
        return None
    recording = Recording(call.loop, linear)
    outputs, record = recording.run(inputs)
    on_probe = jax.tree.leaves(tangents.probe, is_leaf=lambda x: x is None) if inputs.probe else []

    def reads(wanted: list[bool]) -> list[bool]:
        mask = of_each_step(Results(*cut(wanted, *call.loop.body.counts[1:])))
        return flat(linear.pruned(linear.tangent(recording.tape), mask)[1]) + [True] * len(on_probe)

    pairs = zip(flat(outputs.results), recording.changes, strict=True)
    types = [None if change is None else jax.typeof(x).to_tangent_aval() for x, change in pairs]
    passes = functools.partial(push, recording), functools.partial(pull, recording)
    changes = linear_call(
        LinearMap(*passes, types, reads), record, flat(tangents.operands) + on_probe
    )
    return jax.tree.leaves(outputs), changes


def _by_scans(call: Call, leaves: Leaves, sparse: Sparse) -> tuple[Leaves, Sparse]:
    """Higher derivatives are those of the serial sweep, since iterations could not check them."""
    mask = has(sparse)

    def both(leaves: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
        def plain(moved: Leaves) -> Leaves:
            return call.by(run_plainly)(*put(leaves, mask, moved))

        return jax.jvp(plain, (pick(leaves, mask),), (tangents,))

    jaxpr, closure, _ = jaxprs.trace(both, leaves, present(sparse))
    # `jax.jvp` fills in zeros, which later steps would multiply by slopes that may be infinite.
    reached = jaxprs.dependents(jaxpr, jaxpr.invars[len(closure) + len(leaves) :])
    primals, changes = cut(jaxpr.outvars, len(call.types))
    moved = [among(x, reached) for x in changes]
    jaxpr = jaxpr.replace(outvars=primals + pick(changes, moved))
    results, changes = cut(
        jaxprs.evaluate(jaxpr, *closure, *leaves, *present(sparse)), len(primals)
    )
    return call.bind(*leaves) if call.loop.plan.spacing else results, spread(moved, changes)


def _transpose(cotangents: list[Any], *leaves: Any, call: Call, **_: Any) -> Sparse:
    """A loop that is linear in some operands is its own tangent at zero."""
    linear = [ad.is_undefined_primal(x) for x in leaves]
    given = [type(x) is not ad.Zero for x in cotangents]

    def of_linear(values: Leaves) -> Leaves:
        return pick(call.bind(*put(leaves, linear, values)), given)

    zeros = [ad.zeros_like_aval(x.aval) for x in pick(leaves, linear)]
    return spread(linear, jax.vjp(of_linear, zeros)[1](pick(cotangents, given))[0])


def _split(trace: Any, *tracers: Any, **params: Any) -> Leaves:
    """Partial evaluation. A derivative rule may carry values and their tangents in one loop."""
    call = params["call"]
    unknown = [not trace.to_jaxpr_tracer(x).pval.is_known() for x in tracers]
    if call.loop.adjoint is None or not any(unknown) or not _has_known_floats(call, unknown):
        return trace.default_process_primitive(loop_p, tracers, params)
    with core.set_current_trace(trace):
        return call.by(run_plainly)(*tracers)


def _has_known_floats(call: Call, unknown: list[bool]) -> bool:
    body, masks = call.loop.body.inlined, call.inputs.unflatten(unknown).operands
    sources = {x for pair in zip(body.inputs, masks, strict=True) for x in compress(*pair)}
    while True:
        reached = jaxprs.dependents(body.jaxpr, sources)
        carried = zip(body.inputs.state, body.outputs.state, strict=True)
        if not (more := {x for x, after in carried if among(after, reached)} - sources):
            results = [*body.inputs.state, *body.outputs.ys]
            return any(is_continuous(x.aval) and not among(x, reached) for x in results)
        sources |= more


def _prune(used: list[bool], equation: core.JaxprEqn) -> tuple[list[bool], core.JaxprEqn | None]:
    """Drops the `ys` that nothing reads, which XLA cannot do for a loop in blocks."""
    call, reads = equation.params["call"], [any(used)] * len(equation.invars)
    loop, outputs = call.loop, call.outputs.unflatten(range(len(used)))
    wanted = [used[i] for i in outputs.results.ys]
    if not any(used) or all(wanted) or not loop.stride == loop.microbatches == 1:
        return reads, equation if any(used) else None
    outputs = outputs._replace(
        results=outputs.results._replace(ys=pick(outputs.results.ys, wanted))
    )
    places, tree = jax.tree.flatten(outputs)
    results = loop.body.outputs._replace(ys=pick(loop.body.outputs.ys, wanted))
    call = call._replace(
        loop=loop.replace(body=loop.body.section(loop.body.inputs, results)),
        outputs=tree,
        types=tuple(call.types[i] for i in places),
        maps=tuple(x._replace(out_axes=tuple(x.out_axes[i] for i in places)) for x in call.maps),
    )
    outvars = [equation.outvars[i] for i in places]
    return reads, equation.replace(outvars=outvars, params=call.params)


ad.primitive_jvps[loop_p] = _jvp
ad.primitive_transposes[loop_p] = _transpose
batching.fancy_primitive_batchers[loop_p] = batch
partial_eval.custom_partial_eval_rules[loop_p] = _split
partial_eval.dce_rules[loop_p] = _prune
