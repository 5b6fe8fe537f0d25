"""A trained model as a function of its inputs, here or in a program without lpjax."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp

from lpjax.solvers import Auto, Serial, Solver
from lpjax.solvers.internal import hosting
from lpjax.training._modules import as_model
from lpjax.training._modules._base import Module, weightless
from lpjax.training._network import empty_state, example_of, forward, graph_inputs
from lpjax.training._placement import Placement
from lpjax.training._storage._checkpoints import load_checkpoint, public_part
from lpjax.training._storage._stored_trees import filled, misfit


class Predictor:
    """Call it with a batch of inputs to get the model's outputs, as in validation.

    Args:
        model: Any that `train` takes.
        params, state: Its weights and, if it has any, its statistics. They are attributes too.
        solver: That of the solves which name none.
    """

    def __init__(
        self, model: Any, params: Any, state: Any = None, *, solver: Solver = Auto()
    ) -> None:
        self._model, self._solver = as_model(model), solver
        self.params, self.state = jax.tree.map(jnp.asarray, (params, state))

    def __call__(self, inputs: Any) -> Any:
        return self._outputs(self._solver, (self.params, self._state_for(inputs)), inputs)

    def export(
        self,
        path: str | os.PathLike[str],
        inputs: Any,
        *,
        any_batch: bool = True,
        platforms: Sequence[str] | None = None,
    ) -> jax.export.Exported:
        """Write the model and its weights to a file that needs only JAX to run.

        `jax.export.deserialize(bytearray(Path(path).read_bytes())).call(inputs)` then predicts.
        Its solves are serial, unless they name a solver.

        Args:
            inputs: A batch, of which only the types matter. To leave other axes open too, give
                `jax.ShapeDtypeStruct`s with shapes from `jax.export.symbolic_shape`.
            any_batch: Take any number of examples. Turn it off for a model that needs to know
                the number, as one that calls `len` on its batch does.
            platforms: Those to run on, such as ("cpu", "cuda"); by default the one at hand.
        """
        weights = Placement().put((self.params, self._state_for(inputs)))
        function = jax.jit(functools.partial(self._outputs, Serial(), weights))
        sizes = jax.tree.leaves(jax.tree.map(jnp.shape, inputs))
        if any_batch and not any(map(jax.export.is_symbolic_dim, sizes)):
            (size,) = jax.export.symbolic_shape("examples")
            inputs = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), jnp.result_type(x)), inputs
            )
        exported = jax.export.export(function, platforms=platforms)(inputs)
        Path(path).expanduser().write_bytes(exported.serialize())
        return exported

    def _outputs(self, solver: Solver, weights: tuple[Any, Any], inputs: Any) -> Any:
        return _outputs(weightless(self._model), solver, *weights, inputs)

    def _state_for(self, inputs: Any) -> Any:
        if self.state is not None:
            return self.state
        if graph_inputs(self._model, inputs, None):  # Its first state needs the labels' shapes.
            return {}
        complaint = "This model has statistics, so the Predictor needs state=."
        self.state = empty_state(self._model, example_of(self._model, inputs), complaint)
        return self.state


def stored_weights(
    model: Any, run: Path, step: int | Literal["best"] | None, state: Any = None
) -> tuple[Any, Any]:
    """By default the weights and statistics that the run returned, or would have."""
    model, checkpoint = as_model(model), load_checkpoint(run, step)
    if step is None and checkpoint.notes.get("best", {}).get("step") not in (None, checkpoint.step):
        checkpoint = load_checkpoint(run, "best")
    weights = {part: public_part(checkpoint, part) for part in ("params", "statistics")}
    if isinstance(model, Module) and model.params is not None:  # It has containers of its own.
        like = {"params": model.params, "statistics": state or model.init_state(None)}
        if fault := misfit(like, weights):
            raise ValueError(f"The weights in {run} do not fit this model: {fault}.")
        weights = filled(like, weights, Placement())
    return weights["params"], weights["statistics"]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _outputs(model: Any, solver: Solver, params: Any, state: Any, inputs: Any) -> Any:
    expected = (
        model.expected(params, example_of(model, inputs)) if isinstance(model, Module) else params
    )
    if expected is not params and (fault := misfit(expected, params)):
        raise ValueError(f"The weights do not fit this model: {fault}.")
    with hosting(solver):
        return forward(model, params, state, inputs, None, solver=solver)[0]
