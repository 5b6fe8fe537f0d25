"""The stand-in for `flax.nnx.RNN`."""

from typing import Any

import jax
from flax import nnx
from jax import Array

from lpjax.flax._blocks import INPUT, OUTPUT, Variables, scan_blocks
from lpjax.flax._convert import dotted
from lpjax.flax._linen_scopes import move_axis
from lpjax.flax._recurrence import CellStep, run_rnn
from lpjax.flax._writes import find_writes
from lpjax.models.internal import AUTO
from lpjax.solvers import Solver


class NnxRNN(nnx.RNN):
    """What `lpjax.flax.RNN` makes of an nnx cell."""

    def __init__(
        self, cell: Any, *, solver: Solver = AUTO, adjoint: Solver | None = None, **options: Any
    ) -> None:
        super().__init__(cell, **options)
        self.solver, self.adjoint = solver, adjoint

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Any = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | None = None,
    ) -> Any:
        stream = rngs.carry.fork() if isinstance(rngs, nnx.Rngs) else rngs

        def first_carry(shape: tuple[int, ...]) -> Any:
            if initial_carry is not None:
                return initial_carry
            return self.cell.initialize_carry(shape, self.rngs if stream is None else stream)

        def scan(step: CellStep, carry: Any, xs: Array) -> tuple[Any, Any]:
            # A stream that all steps share gets a new key in each call.
            with nnx.split_rngs(self.cell, splits=1, only=self.broadcast_rngs, squeeze=True):
                return self._scan(step, carry, xs)

        return run_rnn(
            self,
            inputs,
            first_carry,
            scan,
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
            reverse=reverse,
            keep_order=keep_order,
        )

    def _scan(self, step: CellStep, carry: Any, xs: Array) -> tuple[Any, Any]:
        """By default nnx carries every variable. Here only those that the cell writes are."""
        filters: Any = {nnx.All(nnx.RngState, self.broadcast_rngs): None, **self.state_axes}
        state_axes, graph = nnx.StateAxes(filters), nnx.graphdef(self.cell)
        paths: dict[str, Any] = {}
        axes: dict[str, Any] = {}

        def variables_of(cell: Any) -> Variables:
            found = {}
            for path, variable in nnx.to_flat_state(nnx.state(cell)):
                found[name := dotted("cell", *path)] = variable
                paths[name], axes[name] = path, state_axes.map_prefix(path, variable)
            return found

        def state_of(variables: Variables) -> Any:
            return nnx.from_flat_state({paths[name]: x for name, x in variables.items()})

        def block(given: Variables, carry: Any) -> tuple[Any, Variables]:
            # Mapping makes copies, which the cell may change within this trace.
            own = jax.tree.map(lambda x: x, {k: given.get(k, x) for k, x in before.items()})
            cell = nnx.merge(graph, state_of(own))
            carry, y = step(cell, carry, *given[INPUT])
            return carry, variables_of(cell) | {OUTPUT: y}

        before = variables_of(self.cell)
        steps = {k: move_axis(x, axes[k], 0) for k, x in before.items() if isinstance(axes[k], int)}
        shared = {name: x for name, x in before.items() if name not in steps}
        steps[INPUT] = (xs,)
        written = [name for name in find_writes(block, steps, shared, carry) if name != OUTPUT]
        stacked = [name for name in written if isinstance(axes[name], int)]
        carry, new = scan_blocks(
            block,
            steps,
            carry,
            depth=len(xs),
            stacked=[OUTPUT, *stacked],
            carried={name: shared.get(name) for name in written if axes[name] is nnx.Carry},
            weights=lambda given: given[INPUT][0],
            unroll=self.unroll,
            solver=self.solver,
            adjoint=self.adjoint,
        )
        ys = new.pop(OUTPUT)
        nnx.update(self.cell, state_of(new | {k: move_axis(new[k], 0, axes[k]) for k in stacked}))
        return carry, ys
