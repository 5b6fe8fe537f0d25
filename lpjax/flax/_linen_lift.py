"""A solve over linen's scopes, which hold a module's variables and random streams."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import Scope, lift
from flax.typing import In, Out

import lpjax
from lpjax._checks import check_count
from lpjax.flax._blocks import (
    INPUT,
    OUTPUT,
    Block,
    Results,
    Variables,
    advance,
    common_depth,
    scan_blocks,
    solve_blocks,
)
from lpjax.flax._linen_scopes import Counters, Groups, move_axis
from lpjax.flax._writes import find_writes

_ADVICE = (
    "Give length=, list the collections with layers in variable_axes, and mark the arguments that "
    "all layers share with in_axes=nn.broadcast."
)
_BROADCAST, _CARRY = 0, 1  # the first two groups of variables


class _Call(NamedTuple):
    """A block as a pure function, with what it reads and the names of what it writes."""

    block: Block
    layers: Variables
    shared: Variables
    u0: Any
    depth: int
    written: list[str]
    own_variables: Callable[[Variables], Variables]
    before: Groups
    after: Groups
    counters: Counters


@dataclasses.dataclass(frozen=True)
class LiftedSolve:
    """`body(scopes, u, *args)` for every layer, given the arguments of `nn.scan` and a solve's."""

    body: Callable[..., Any]
    scan: dict[str, Any]
    options: dict[str, Any]
    # Flax drops what is sown into other collections. A last group with this filter catches it.
    catches: ClassVar[bool] = True

    def __call__(self, scopes: list[Scope], u0: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.scan["length"] is not None:
            check_count("length", self.scan["length"])
        results = Results()

        def body(scopes: list[Scope], u: Any, *args: Any) -> tuple[Any, Any]:
            return results.split(self.body(scopes, u, *args, **kwargs), u)

        run = self._initialise if scopes[-1].get_flag("initializing", False) else self._apply
        return results.join(*run(body, scopes, u0, args))

    def _initialise(self, body: Any, scopes: list[Scope], u0: Any, args: Any) -> tuple[Any, Any]:
        """Flax's own scan makes the variables."""
        depth = common_depth({INPUT: self._own_arguments(args)}, _ADVICE, self.scan["length"])
        t_final = self.options.get("t_final")

        def step(scopes: list[Scope], u: Any, *args: Any) -> tuple[Any, Any]:
            after, output = body(scopes, u, *args)
            return after if t_final is None else advance(u, after, t_final / depth), output

        return lift.scan(step, **self.scan)(scopes, u0, *args)

    def _apply(self, body: Any, scopes: list[Scope], u0: Any, args: Any) -> tuple[Any, Any]:
        filters = self.scan["variable_broadcast"], self.scan["variable_carry"]
        axes = list(self.scan["variable_axes"].items())  # A FrozenDict's can be read only once.
        read = {k: getattr(axis, "axis", axis) for k, axis in axes if not isinstance(axis, Out)}
        kept = {k: getattr(axis, "axis", axis) for k, axis in axes if not isinstance(axis, In)}
        before = Groups([None, None, *read.values()], len(scopes), self.scan["metadata_params"])
        after = dataclasses.replace(before, axes=[None, None, *kept.values(), None])
        run = functools.partial(self._solve, body, Counters(scopes), before, after)
        groups = [*filters, *read], [*filters, *kept, self.catches]
        lifted = lift.pack(run, *groups, [*self.scan["split_rngs"]], name="scan")
        return lifted(scopes, u0, args)

    def _solve(
        self,
        body: Any,
        counters: Counters,
        before: Groups,
        after: Groups,
        make_scopes: Any,
        read_scopes: Any,
        variables: Any,
        streams: Any,
        u0: Any,
        args: Any,
    ) -> tuple[Any, Any]:
        layers, shared = before.separate(variables)
        layers[INPUT] = self._own_arguments(args)
        depth = common_depth(layers, _ADVICE, self.scan["length"])
        splits = self.scan["split_rngs"].values()
        layers["rngs"] = [
            jax.tree.map(lambda key: jax.random.split(jax.random.clone(key), depth), group)
            if split
            else None
            for group, split in zip(streams, splits, strict=True)
        ]

        def block(layer: Variables, u: Any) -> tuple[Any, Variables]:
            counters.rewind()
            pairs = zip(streams, layer["rngs"], strict=True)
            contents = before.nest(shared | layer), tuple(a if b is None else b for a, b in pairs)
            if self.scan["data_transform"] is not None:
                contents = self.scan["data_transform"](*contents)
            scopes = make_scopes(*contents)
            own = jax.tree.map(
                lambda axis, whole, part: whole if axis is nn.broadcast else part,
                self.scan["in_axes"],
                args,
                layer[INPUT],
            )
            u, output = body(scopes, u, *own)
            return u, after.flatten(read_scopes(scopes)) | {OUTPUT: output}

        def own_variables(layer: Variables) -> Variables:
            # The block's scope comes after those of the modules that it was given.
            own = len(variables[0]) - 1
            return {k: x for group in before.nest(shared | layer) for k, x in group[own].items()}

        written = find_writes(block, layers, shared, u0)
        layers = self._in_order(layers)
        final, new = self._run(
            _Call(block, layers, shared, u0, depth, written, own_variables, before, after, counters)
        )
        new = self._in_order(new)
        outputs = new.pop(OUTPUT, None)
        if outputs is not None:
            outputs = jax.tree.map(_place_output, self.scan["out_axes"], outputs)
        return (final, outputs), after.restore(new)

    def _run(self, call: _Call) -> tuple[Any, Variables]:
        call.after.check_writable(name for name in call.written if name != OUTPUT)
        if self.scan["check_constancy_invariants"]:
            # `nn.scan` draws its keys in a second trace, counting on from the first.
            call.counters.keep()
        operands, options = (call.block, call.layers, call.u0), dict(self.options)
        options.update(depth=call.depth, weights=call.own_variables)
        is_recurrence = call.layers.keys() == {INPUT, "rngs"}
        if is_recurrence and options["t_final"] is None and options["solve"] is lpjax.solve:
            # A step size would only add work to every step.
            del options["t_final"], options["solve"]
            return scan_blocks(*operands, stacked=call.written, carried={}, **options)
        return solve_blocks(*operands, written=call.written, **options)

    def _own_arguments(self, args: Any) -> Any:
        """The arguments that differ by layer, with the layers first."""
        return jax.tree.map(
            lambda axis, x: None if axis is nn.broadcast else move_axis(x, axis, 0),
            self.scan["in_axes"],
            args,
        )

    def _in_order(self, layers: Variables) -> Variables:
        return jax.tree.map(lambda x: jnp.flip(x, 0), layers) if self.scan["reverse"] else layers


class LiftedCell(LiftedSolve):
    """The scan of an RNN, whose cell may do all that it may under `nn.RNN`."""

    catches = False

    @classmethod
    def of(cls, body: Callable[..., Any], rnn: Any) -> "LiftedCell":
        names = "variable_axes", "variable_broadcast", "variable_carry", "split_rngs", "unroll"
        scan = {"in_axes": 0, "out_axes": 0, "length": None, "reverse": False}
        fixed: dict[str, Any] = scan | {"data_transform": None, "metadata_params": {}}
        options = {"solver": rnn.solver, "adjoint": rnn.adjoint, "unroll": rnn.unroll}
        return cls(body, fixed | {name: getattr(rnn, name) for name in names}, options)

    def _run(self, call: _Call) -> tuple[Any, Variables]:
        fixed, carried = (call.after.within(x, call.written) for x in (_BROADCAST, _CARRY))
        constants = _constants(call, fixed) if fixed else {}
        call.shared.update(constants)
        call.before.places.update({name: call.after.places[name] for name in fixed})
        call.counters.keep()
        final, new = scan_blocks(
            call.block,
            call.layers,
            call.u0,
            depth=call.depth,
            stacked=[name for name in call.written if name not in fixed + carried],
            carried={name: call.shared.get(name) for name in carried},
            weights=lambda step: step[INPUT][0],
            **self.options,
        )
        return final, new | constants


def _constants(call: _Call, names: list[str]) -> Variables:
    """What the block writes to broadcast collections, which `nn.scan` does once, beforehand."""

    def write(layer: Variables, carried: Variables, u: Any) -> Variables:
        variables = call.block(layer | carried, u)[1]
        return {name: variables[name] for name in names}

    carried = {name: call.shared[name] for name in call.before.within(_CARRY, call.shared)}
    first = jax.tree.map(lambda x: x[:1], call.layers)
    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], (carried, call.u0))
    try:
        return jax.vmap(write, out_axes=None)(first, *batch)
    except ValueError as error:
        raise ValueError(
            f"All steps share {', '.join(names)}, but the cell writes values there that differ "
            "by step. List the collection in variable_carry or variable_axes."
        ) from error


def _place_output(axis: Any, outputs: Any) -> Any:
    if axis is nn.broadcast:
        raise ValueError("out_axes=nn.broadcast is not supported. Compute it outside the block.")
    return move_axis(outputs, 0, axis)
