"""Named layers that form a directed acyclic graph."""

import copy
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import solvers
from lpjax._checks import check_flags
from lpjax.models import _parts
from lpjax.models._graph import _sharing, _wiring
from lpjax.models._graph._execute import execute
from lpjax.models._graph._nodes import Input, Node, as_names
from lpjax.models._graph._placement import Placement
from lpjax.models._model import AUTO, Solve
from lpjax.models._penalty import penalty_of

Tree = dict[str, Any]


@dataclasses.dataclass(frozen=True, init=False)
class Graph:
    """A network of named nodes. Weights and state are dictionaries by name, for those with any.

    An undefined, unused or repeated name is an error at construction, and a shape that does not fit
    is one at `init`. A graph can be a layer of another model unless it has costs.

    Args:
        *nodes: `Input`s and `Node`s, each after all that it reads. Without an `Input` there is
            one, named "input". With several, `x` and `input_shape` are tuples in their order.
        outputs: the name of the node that `run` returns, or several for a tuple. By default it is
            the last one that is not a cost.
        conserve_memory: keep only each layer's input for the backward pass, and recompute the rest.
            Stacks follow their solver's `recompute` instead.
    """

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    conserve_memory: bool

    def __init__(
        self,
        *nodes: Input | Node,
        outputs: str | tuple[str, ...] | None = None,
        conserve_memory: bool = False,
    ) -> None:
        check_flags(conserve_memory=conserve_memory)
        inputs, wired = _wiring.connect(nodes)
        items: list[Input | Node] = [*inputs, *wired]
        if outputs is None:
            outputs = [item.name for item in items if not _wiring.is_cost(item)][-1]
        outputs = as_names("outputs", outputs)
        with _parts.naming("outputs"):
            _wiring.check_readable(outputs, items)
        _wiring.check_used(inputs, wired, outputs)
        _sharing.check_sources(wired)
        vars(self).update(
            inputs=inputs, nodes=wired, outputs=outputs, conserve_memory=conserve_memory
        )

    @property
    def costs(self) -> tuple[str, ...]:
        """The names of the cost nodes."""
        return tuple(node.name for node in self.nodes if _wiring.is_cost(node))

    def output_shape(self, input_shape: Any) -> Any:
        """Return the shape of one output, or raise a `ValueError` that names the layer at fault."""
        batches = _wiring.infer(self.inputs, self.nodes, input_shape)
        return _parts.shape_of(_wiring.gather(batches, self.outputs))

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> Tree:
        """Draw weights for examples of `input_shape`."""
        params = self._build(
            input_shape,
            lambda i, layer, shape: _parts.init(layer, jax.random.fold_in(key, i), shape, dtype),
        )
        return _parts.without_empty(_sharing.drop_shared(self.nodes, params))

    def init_state(self, input_shape: Any, dtype: DTypeLike = jnp.float32) -> Tree:
        """Return the first values of what is learned without gradients; `{}` if nothing is."""
        return self._build(
            input_shape, lambda i, layer, shape: _parts.init_state(layer, shape, dtype)
        )

    def reset_state(self, state: Tree) -> Tree:
        """Apply `reset_state` in every layer that has one, however deep."""
        return {n.name: _parts.reset_state(n.layer, own) for n, own in self._pairs("state", state)}

    def trainable(self, params: Tree) -> Tree:
        """Return `params` with False for each frozen leaf and True for the others."""
        return {
            node.name: jax.tree.map(lambda _: False, own)
            if node.frozen
            else _parts.trainable(node.layer, own)
            for node, own in self._pairs("params", params)
        }

    def run(
        self,
        params: Tree,
        state: Tree,
        x: Any,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Any, Tree]:
        """Return the outputs for the batch `x`, and the next state. Only training changes it.

        Node `i` draws from `fold_in(key, i)`. An input that only costs read may be None.
        """
        values, state = execute(
            self, self.outputs, params, state, x, key,
            train=train, solver=solver, adjoint=adjoint, solve=solve,
        )  # fmt: skip
        return _wiring.gather(values, self.outputs), state

    def objective(
        self,
        params: Tree,
        state: Tree,
        x: Any,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Array, tuple[Tree, Tree]]:
        """Return `total, (reports, state)`, the form that `has_aux=True` expects.

        `total` is the weighted sum of the costs. `reports[name]` holds a cost's unweighted "loss"
        and its metrics. The arguments are those of `run`.
        """
        if not self.costs:
            raise ValueError("this graph has no objective; add a Node(name, Cost(...), inputs)")
        options = {"train": train, "solver": solver, "adjoint": adjoint, "solve": solve}
        _, total, reports, state = self._scored(params, state, x, key, (), **options)
        return total, (reports, state)

    def penalty(
        self, params: Tree, *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the regularisers of `ResNet.penalty`, for the weights that are not frozen."""
        placement = Placement(self.inputs, self.nodes)
        total = jnp.asarray(0.0)
        for node, own in self._pairs("params", params):
            if not node.frozen:
                own = placement.put(own, node.name)
                term = penalty_of(node.layer, own, tikhonov, time_derivative)
                total += placement.move(term, node.name, (*self.costs, *self.outputs)[0])
        return total

    def unshare(self, params: Tree, *names: str) -> tuple[Self, Tree]:
        """Return a graph, and its weights, in which the named layers own copies of what they share.

        Without names, all of this graph's own nodes do; a graph nested in it keeps its sharing.
        A copy is frozen only if its new owner is. An optimiser needs a new state afterwards.
        """
        sharing = [node.name for node in self.nodes if node.share is not None]
        if unknown := [name for name in names if name not in sharing]:
            raise ValueError(
                f"{unknown[0]!r} is not among the layers that share weights, {sharing}"
            )
        names = names or tuple(sharing)
        move = Placement(self.inputs, self.nodes).move
        full = _sharing.fill_shared(
            self.nodes, params, lambda w, *ends: move(jax.tree.map(jnp.copy, w), *ends)
        )
        nodes = (dataclasses.replace(n, share=None) if n.name in names else n for n in self.nodes)
        return self._with(nodes=tuple(nodes)), params | {name: full[name] for name in names}

    def _scored(
        self, params: Tree, state: Tree, x: Any, key: Any, outputs: tuple[str, ...], **options: Any
    ) -> tuple[Any, Array, Tree, Tree]:
        """The `outputs`, the objective, its reports and the next state, from one pass."""
        options = {"adjoint": None, "solve": solvers.solve} | options
        values, state = execute(self, self.costs + outputs, params, state, x, key, **options)
        counted = [node for node in self.nodes if _wiring.is_cost(node) and node.layer.coeff]
        terms = (float(node.layer.coeff) * values[node.name]["loss"] for node in counted)
        reports = {name: values[name] for name in self.costs}
        return _wiring.gather(values, outputs), sum(terms, start=jnp.asarray(0.0)), reports, state

    def _conserving_memory(self) -> Self:
        return self._with(conserve_memory=True)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _pairs(self, name: str, tree: Tree) -> list[tuple[Node, Any]]:
        _parts.check_entries(name, tree, [node.name for node in self.nodes])
        return [(node, tree[node.name]) for node in self.nodes if node.name in tree]

    def _build(self, input_shape: Any, make: Any) -> Tree:
        batches = _wiring.infer(self.inputs, self.nodes, input_shape)
        placement = Placement(self.inputs, self.nodes)
        built = {}
        for index, node in enumerate(self.nodes):
            shape = _parts.shape_of(_wiring.gather(batches, node.inputs))
            with node._naming():
                built[node.name] = placement.put(make(index, node.layer, shape), node.name)
        return _parts.without_empty(built)
