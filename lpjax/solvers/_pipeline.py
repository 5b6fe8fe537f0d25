"""The exact micro-batch pipeline."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh

from lpjax._varying import vary, varying_axes
from lpjax.solvers import _options
from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._interface import Outcome, Progress
from lpjax.solvers._residual import residual_dtype
from lpjax.solvers._serial import ExactMethod, sweep
from lpjax.solvers._state import Index, Leaves, PyTree, row, select, set_row, zeros_like


@dataclasses.dataclass(frozen=True)
class Pipeline(ExactMethod):
    """Parts of the batch follow each other through the devices, forward and then back. Exact.

    The examples are on axis 0 of the state. If the step might couple them, as batch normalisation
    and a dropout mask for the whole batch do, the batch stays whole and a warning says why.

    Args:
        microbatches: the number of parts. On `P` devices, each idles for `P - 1` of the
            `microbatches + P - 1` turns; but smaller parts use a device less well.
        mesh: split the layers over the devices along `axis`. On one device this is `Serial`.
        axis: the mesh axis that holds the layers.
        recompute, vectorize: as for `Serial`.
    """

    microbatches: int
    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    recompute: bool | None = None
    vectorize: bool | None = None

    def __post_init__(self) -> None:
        _options.whole_number("microbatches", self.microbatches, 1)
        super().__post_init__()

    def _microbatches(self) -> int:
        return self.microbatches

    def _run(self, chain: Chain, guess: Leaves | None) -> Outcome:
        return _pipelined(chain) if chain.microbatches > 1 else sweep(chain)


def _pipelined(chain: Chain) -> Outcome:
    ring, count = chain.ring, chain.microbatches

    def block(m: Index, incoming: Leaves) -> tuple[Leaves, PyTree]:
        ends, results = chain.microbatch(m).finish(incoming, None)
        return row(ends, 0), results

    def turn(carry: PyTree, time: Index) -> tuple[PyTree, None]:
        previous, finals, results = carry
        # A device with no micro-batch sweeps too, and discards the result: see `Ring.relay`.
        m = jnp.clip(time - ring.position, 0, count - 1)
        busy = m == time - ring.position
        end, part = block(m, ring.from_previous(previous, row(chain.start, m)))
        finals = set_row(finals, m, select(busy, end, row(finals, m)))
        return (end, finals, chain.collect(results, m, part, busy)), None

    first = row(chain.start, 0)
    blank = chain.no_results(jax.eval_shape(lambda: block(0, first)[1]))
    carry = first, zeros_like(chain.start), vary(blank, varying_axes(first))
    (_, finals, results), _ = lax.scan(turn, carry, indices(count + chain.last_device))
    progress = Progress.exact(residual_dtype(chain.start))
    return Outcome(ring.only_at(chain.last_device, finals), results, None, progress)
