"""A solve over linen's scopes, which hold a module's variables and random streams."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import Scope, lift
from flax.typing import In, Out

from lpjax._checks import check_count
from lpjax.flax._blocks import OUTPUT, Results, Variables, advance, common_depth, solve_blocks
from lpjax.flax._linen_scopes import Counters, Groups, move_axis
from lpjax.flax._writes import find_writes

_ADVICE = (
    "Give length=, list the collections with layers in variable_axes, and mark the arguments that "
    "all layers share with in_axes=nn.broadcast."
)


@dataclasses.dataclass(frozen=True)
class LiftedSolve:
    """`body(scopes, u, *args)` for every layer, given the arguments of `nn.scan` and a solve's."""

    body: Callable[..., Any]
    scan: dict[str, Any]
    options: dict[str, Any]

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
        depth = common_depth({"args": self._own_arguments(args)}, _ADVICE, self.scan["length"])
        t_final = self.options["t_final"]

        def step(scopes: list[Scope], u: Any, *args: Any) -> tuple[Any, Any]:
            after, output = body(scopes, u, *args)
            return after if t_final is None else advance(u, after, t_final / depth), output

        return lift.scan(step, **self.scan)(scopes, u0, *args)

    def _apply(self, body: Any, scopes: list[Scope], u0: Any, args: Any) -> tuple[Any, Any]:
        filters = self.scan["variable_broadcast"], self.scan["variable_carry"]
        axes = self.scan["variable_axes"].items()
        read = {k: getattr(axis, "axis", axis) for k, axis in axes if not isinstance(axis, Out)}
        kept = {k: getattr(axis, "axis", axis) for k, axis in axes if not isinstance(axis, In)}
        # Flax drops what is sown into other collections. The last group catches it.
        before = Groups([None, None, *read.values()], len(scopes), self.scan["metadata_params"])
        after = dataclasses.replace(before, axes=[None, None, *kept.values(), None])
        run = functools.partial(self._solve, body, Counters(scopes), before, after)
        lifted = lift.pack(
            run, [*filters, *read], [*filters, *kept, True], [*self.scan["split_rngs"]], name="scan"
        )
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
        layers["args"] = self._own_arguments(args)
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
                layer["args"],
            )
            u, output = body(scopes, u, *own)
            return u, after.flatten(read_scopes(scopes)) | {OUTPUT: output}

        def own_variables(layer: Variables) -> Variables:
            # The block's scope comes after those of the modules that it was given.
            own = len(variables[0]) - 1
            return {k: x for group in before.nest(shared | layer) for k, x in group[own].items()}

        written = find_writes(block, layers, shared, u0)
        after.check_writable(name for name in written if name != OUTPUT)
        if self.scan["check_constancy_invariants"]:
            # `nn.scan` draws its keys in a second trace, counting on from the first.
            counters.keep()
        final, new = solve_blocks(
            block,
            self._in_order(layers),
            u0,
            depth=depth,
            written=written,
            weights=own_variables,
            **self.options,
        )
        new = self._in_order(new)
        outputs = new.pop(OUTPUT, None)
        if outputs is not None:
            outputs = jax.tree.map(_place_output, self.scan["out_axes"], outputs)
        return (final, outputs), after.restore(new)

    def _own_arguments(self, args: Any) -> Any:
        """The arguments that differ by layer, with the layers first."""
        return jax.tree.map(
            lambda axis, x: None if axis is nn.broadcast else move_axis(x, axis, 0),
            self.scan["in_axes"],
            args,
        )

    def _in_order(self, layers: Variables) -> Variables:
        return jax.tree.map(lambda x: jnp.flip(x, 0), layers) if self.scan["reverse"] else layers


def _place_output(axis: Any, outputs: Any) -> Any:
    if axis is nn.broadcast:
        raise ValueError("out_axes=nn.broadcast is not supported. Compute it outside the block.")
    return move_axis(outputs, 0, axis)
