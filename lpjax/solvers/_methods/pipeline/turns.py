"""Devices that each sweep their block when its input arrives, one micro-batch after another."""

import jax.numpy as jnp
from jax import lax

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.sweep import last_sweep
from lpjax.solvers._programs.body import Results
from lpjax.solvers._trees import Index, Leaves, PyTree, add, cut, indices, row, set_row, zeros_like


def take_turns(chain: Chain, blank: Results) -> Results:
    """`blank` is zeros in the form of the results."""
    ring, count, adds_ys = chain.ring, chain.loop.microbatches, chain.loop.is_adjoint
    weights, others = cut(chain.xs, chain.loop.weights)

    def part(stacks: Leaves, m: Index, axis: int) -> Leaves:
        return row(stacks, m, axis) if count > 1 else stacks

    def store(stacks: Leaves, m: Index, new: Leaves, axis: int) -> Leaves:
        return set_row(stacks, m, new, axis) if count > 1 else new

    def turn(carry: PyTree, time: Index) -> tuple[PyTree, None]:
        previous, (finals, ys, sums) = carry
        m = jnp.clip(time - ring.position, 0, count - 1)
        incoming = ring.from_previous(previous, part(chain.start, m, 0))
        own = chain.replace(xs=weights + part(others, m, 1))
        idle = Results(
            part(finals, m, 0),
            zeros_like(ys) if adds_ys else part(ys, m, 1),
            part(sums, m, 0) if chain.loop.saves else blank.sums,
        )
        new = chain.only_if(m == time - ring.position, lambda: last_sweep(own, incoming), idle)
        ys = add(ys, new.ys) if adds_ys else store(ys, m, new.ys, 1)
        sums = store(sums, m, new.sums, 0) if chain.loop.saves else add(sums, new.sums)
        return (new.state, Results(store(finals, m, new.state, 0), ys, sums)), None

    start = part(chain.start, 0, 0), blank
    (_, results), _ = lax.scan(turn, start, indices(count + chain.last_device))
    return results._replace(state=ring.only_at(chain.last_device, results.state))
