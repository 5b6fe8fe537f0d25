"""The coarsest sweep of the `sum` rule, with every device at work in each of its steps.

A coarse step adds up the increments of layers that all lie on one device, so the others would
idle. Here each device deals its layers out to all of them, once per pass. A coarse step is then a
few layers on every device, and one sum over the devices.
"""

from jax import lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._chain import Chain, indices
from lpjax.solvers._coarse import incremented, total_increment
from lpjax.solvers._cycle import Sweep
from lpjax.solvers._state import Index, Leaves, PyTree, add, row, select, stacked_zeros


def spread_sweep(chain: Chain, span: int) -> Sweep:
    ring, count = chain.ring, chain.length // span
    dealt = ring.deal(chain.layer_data())

    def own_increment(holder: Index, i: Index, state: Leaves) -> PyTree:
        """This device's part of step `i` of the block at position `holder`."""
        first = chain.first_layer(i, span)
        nearest = first + (ring.index(ring.position) - first) % ring.size

        def after(j: Index) -> Leaves:
            layer = nearest + j * ring.size
            data = row(row(dealt, ring.index(holder)), layer // ring.size)
            is_inside = span % ring.size == 0 or layer < first + span
            return select(is_inside, chain.step_with(data, state), state)

        return total_increment(after, -(-span // ring.size), state, chain.schedule.vectorize)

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

        blank = stacked_zeros(chain.start, count)
        start = chain.start, (blank, blank)
        return lax.scan(block, start, indices(chain.last_device + 1))[0][1]

    return sweep
