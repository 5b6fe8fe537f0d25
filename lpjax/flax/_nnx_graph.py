"""nnx blocks and their arguments, taken apart into flat variables and a pure function."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from lpjax.flax._alike import check_alike
from lpjax.flax._blocks import OUTPUT, Results, Variables
from lpjax.flax._convert import dotted, is_scalar, layer_of, stack_trees


class SplitBlocks:
    """One call of a list of blocks, or of a stacked module.

    Attributes:
        layers: the variables that each layer has its own of, with the layers on axis 0.
        shared: the others, among them those of modules and `Rngs` that come as arguments.
    """

    def __init__(self, blocks: Any, args: Any, kwargs: Any) -> None:
        self.listed = isinstance(blocks, Sequence)
        if self.listed:
            check_alike({f"blocks[{n}]": block for n, block in enumerate(blocks)})
        self.arguments, self.structure = jax.tree.flatten((args, kwargs), is_leaf=_has_variables)
        nodes = [x if _has_variables(x) else None for x in self.arguments]
        self.roots = [
            {"arguments": nodes, "block": b} for b in (blocks if self.listed else [blocks])
        ]
        self.graph = nnx.graphdef(self.roots[0])
        self.results = Results()

        states = [dict(nnx.to_flat_state(nnx.state(root))) for root in self.roots]
        self.paths = {dotted(*path): path for path in states[0]}
        self.layers: Variables = {}
        self.shared: Variables = {}
        self.tied: set[str] = set()
        for name, path in self.paths.items():
            self._sort(name, [state[path] for state in states])

    def merge(self, variables: Variables) -> Any:
        """One layer's "block" and "arguments". `variables` may leave out the shared ones."""
        # Mapping makes copies, which the block may change within this trace.
        variables = jax.tree.map(lambda x: x, self.shared | variables)
        return nnx.merge(self.graph, self._state({name: variables[name] for name in self.paths}))

    def run(self, variables: Variables, u: Any) -> tuple[Any, Variables]:
        """Call one block."""
        root = self.merge(variables)
        pairs = zip(self.arguments, root["arguments"], strict=True)
        arguments = [x if node is None else node for x, node in pairs]
        args, kwargs = jax.tree.unflatten(self.structure, arguments)
        u, output = self.results.split(root["block"](u, *args, **kwargs), u)
        after = {dotted(*path): x for path, x in nnx.to_flat_state(nnx.state(root))}
        if added := sorted(after.keys() - self.paths.keys()):
            raise ValueError(
                f"The block makes the variable {added[0]} while it runs. Make it in __init__, "
                "or collect sown values with nnx.capture."
            )
        if nnx.graphdef(root) != self.graph:
            raise ValueError(
                "The block changes a static attribute while it runs, but a solver calls it many "
                "times. Keep what changes in an nnx.Variable."
            )
        return u, after | {OUTPUT: output}

    def update(self, variables: Variables) -> None:
        """Write new values into the caller's modules."""
        own = {name: x for name, x in variables.items() if self.listed and name in self.layers}
        for n, root in enumerate(self.roots):
            nnx.update(root, self._state(variables | layer_of(own, n)))

    def _sort(self, name: str, column: list[Any]) -> None:
        first, owners = column[0], len({*map(id, column)})
        if self.paths[name][0] == "arguments":
            # `nnx.split_rngs` leaves a stream with one key for each layer.
            shared = is_scalar(first) or not isinstance(first, nnx.RngState)
        elif self.listed:
            shared = owners == 1 < len(column) and isinstance(first, nnx.Variable)
            if not shared and owners < len(column) and isinstance(first, nnx.Variable):
                self.tied.add(name)
            first = first if shared else stack_trees(column)
        else:
            shared = is_scalar(first) and bool(jax.tree.leaves(first))
        (self.shared if shared else self.layers)[name] = first

    def _state(self, variables: Variables) -> Any:
        return nnx.from_flat_state({self.paths[name]: x for name, x in variables.items()})


def _has_variables(x: Any) -> bool:
    return isinstance(x, nnx.Pytree | nnx.Variable)
