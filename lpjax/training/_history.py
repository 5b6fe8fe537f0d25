"""What is kept of each training step, and of the whole."""

from typing import Any, NamedTuple

import jax


class Record(NamedTuple):
    """One step of training, and one row of `metrics.csv`.

    Attributes:
        step: The number of updates made so far, this one included.
        seconds: The time since training began, compilation included.
        loss: The batch's mean loss plus the penalties, before the update.
        accuracy: The share of the batch classified correctly, before the update; None for "values".
        forward_cycles: The iterations that the forward solve took; the most, if there are several.
        forward_residual: The residual of its last iterate, or the worst; 0 for a serial solve.
        forward_converged: Whether every solve met its tolerance without the serial fallback.
        adjoint_cycles, adjoint_residual, adjoint_converged: The same for the backward pass.
        validation_loss, validation_accuracy: The `Score` after the update, where it was taken.
    """

    step: int
    seconds: float
    loss: float
    accuracy: float | None
    forward_cycles: int
    forward_residual: float
    forward_converged: bool
    adjoint_cycles: int
    adjoint_residual: float
    adjoint_converged: bool
    validation_loss: float | None = None
    validation_accuracy: float | None = None


class Trained(tuple[Any, list[Record]]):
    """What `train` returns: the pair `(params, history)`, which also carries the statistics.

    Attributes:
        params: The trained weights.
        history: A `Record` of each step.
        state: The model's statistics as they were last validated; empty if it has none.
    """

    state: Any

    def __new__(cls, params: Any, history: list[Record], state: Any) -> "Trained":
        trained = super().__new__(cls, (params, history))
        trained.state = state
        return trained

    def __reduce__(self) -> tuple[Any, ...]:
        return Trained, (*self, self.state)

    @property
    def params(self) -> Any:
        return self[0]

    @property
    def history(self) -> list[Record]:
        return self[1]


jax.tree_util.register_pytree_node(
    Trained, lambda trained: ((*trained, trained.state), None), lambda _, parts: Trained(*parts)
)
