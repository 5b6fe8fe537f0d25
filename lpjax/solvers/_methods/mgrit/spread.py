"""The coarsest sweep of the `sum` rule, with every device at work in each of its steps.

A coarse step adds up the increments of layers that all lie on one device, so the others would
idle. Here each device shares its layers out among them all, once per pass. A coarse step is then a
few layers on every device, and one sum over the devices.
"""

from jax import lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._methods.mgrit.coarse import incremented, total_increment
from lpjax.solvers._methods.mgrit.cycle import Sweep
from lpjax.solvers._trees import (
    Index,
    Leaves,
    PyTree,
    add,
    indices,
    repeated,
    row,
    select,
    zeros_like,
)


def spread_sweep(chain: Chain, span: int) -> Sweep:
    ring, count = chain.ring, chain.length // span
    copies = ring.interleave(chain.all_inputs())

    def own_increment(holder: Index, i: Index, state: Leaves) -> PyTree:
        """This device's part of step `i` of the block at position `holder`."""
        first = chain.first_row(i, span)
        nearest = first + (ring.index(ring.position) - first) % ring.size

        def after(j: Index) -> Leaves:
            layer = nearest + j * ring.size
            data = row(row(copies, ring.index(holder)), layer // ring.size)
            is_inside = span % ring.size == 0 or layer < first + span
            return select(is_inside, chain.step_with(data, state), state)

        return total_increment(after, -(-span // ring.size), state, chain.vectorize)

    def sweep(forcing: Leaves | None) -> tuple[Leaves, Leaves]:
        def advance(holder: Index, state: Leaves, i: Index) -> tuple[Leaves, PyTree]:
            shares = own_increment(holder, i, state), ring.only_at(holder, row(forcing, i))
            total, term = vary(ring.total(shares), varying_axes(state))
            image = incremented(state, total)
            point = add(image, term)
            return point, (point, image)

        def block(carry: PyTree, holder: Index) -> tuple[PyTree, None]:
            state, kept = carry
            state, reached = lax.scan(lambda u, i: advance(holder, u, i), state, indices(count))
            return (state, select(ring.position == holder, reached, kept)), None

        blank = repeated(zeros_like(chain.start), count)
        start = chain.start, (blank, blank)
        return lax.scan(block, start, indices(chain.last_device + 1))[0][1]

    return sweep
