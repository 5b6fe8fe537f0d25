"""A run in progress: its state, and the way to the next one."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from lpjax.training._objective import Batch, Metrics, Recipe, begin_step, differentiate
from lpjax.training._pacing import Pacer, at_rest
from lpjax.training._placement import has_padding, unpadded
from lpjax.training._state import State
from lpjax.training._update import make_update

# It builds `update(state, inputs, labels)` for a recipe, as `make_update` does.
Method = Callable[[Recipe], Callable[..., tuple[State, Metrics]]]


class Stepper:
    """Makes up to `steps` updates, and reads no batch beyond them.

    An update deletes the arrays of `state`, whose stacks may also be padded.
    """

    def __init__(
        self,
        recipe: Recipe,
        state: State,
        batches: Iterator[tuple[Any, Any]],
        steps: int,
        method: Method | None,
    ) -> None:
        self._recipe, self._placement = recipe, recipe.placement
        self._pads = method is None
        self.hold(state)
        self.pacer = Pacer(recipe.solver, recipe.adjoint)
        rested: dict[str, Any] = {
            "solver": at_rest(recipe.solver),
            "adjoint": at_rest(recipe.adjoint),
        }
        method = method or make_update
        self._update = method(recipe)
        self._rest = method(dataclasses.replace(recipe, warm_start=False, **rested))
        self._batches = itertools.islice(batches, steps)
        self._batch = next(self._batches, ())

    def hold(self, state: State) -> None:
        """Go on from `state`, whose arrays nothing else may use."""
        needs_padding = self._pads and has_padding(jax.eval_shape(self._placement.padded, state))
        self.state = jax.jit(self._placement.padded)(state) if needs_padding else state

    def plain(self, part: Any) -> Any:
        """`state`, or a part of it, in the model's own shapes."""
        if not has_padding(part):
            return part
        layout = self._placement.layout(jax.eval_shape(unpadded, part))
        return jax.jit(unpadded, out_shardings=layout)(part)

    def copy(self) -> tuple[Any, Any]:
        """The weights and the statistics, in arrays that the next update leaves alone."""
        return jax.tree.map(jnp.copy, self.plain((self.state.params, self.state.statistics)))

    @property
    def has_batch(self) -> bool:
        return bool(self._batch)

    def advance(self) -> dict[str, Any]:
        """Make one update, and return its metrics."""
        if self.pacer.resting:
            self.state, metrics = self._rest(self.state._replace(warm_start=None), *self._batch)
        else:
            self.state, metrics = self._update(self.state, *self._batch)
        # JAX has only queued the update, so the next batch is read and sent while it runs.
        before, self._batch = self._batch, next(self._batches, ())
        if self._recipe.warm_start and self._batch and _shapes(before) != _shapes(self._batch):
            self.state = self.state._replace(warm_start=None)
        return jax.tree.map(lambda value: value.item(), metrics)

    def warm_start_shapes(self) -> Any:
        def left_behind(state: State, inputs: Any, labels: Any) -> Any:
            state = unpadded(state)
            batch = Batch(*begin_step(self._recipe, state), inputs, labels)
            return differentiate(self._recipe, state.params, batch).warm_start

        return jax.eval_shape(left_behind, self.state, *self._batch)

    def is_finite(self) -> bool:
        return bool(_all_finite((self.state.params, self.state.statistics)))


def _shapes(batch: Any) -> list[tuple[int, ...]]:
    return [x.shape for x in jax.tree.leaves(batch)]


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([jnp.isfinite(x).all() for x in floats]).all()
