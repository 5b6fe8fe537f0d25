"""What is kept of each training step."""

from typing import NamedTuple


class Record(NamedTuple):
    """One step of training, and one row of `metrics.csv`.

    Attributes:
        step: The number of updates made so far, this one included.
        seconds: The time since training began, compilation included.
        loss: The batch's mean cross-entropy plus the penalties, before the update.
        accuracy: The share of the batch classified correctly, before the update.
        forward_cycles: The iterations that the forward solve took.
        forward_residual: The residual of its last iterate; 0 for a serial solve.
        forward_converged: Whether it met its tolerance without the serial fallback.
        adjoint_cycles, adjoint_residual, adjoint_converged: The same for the backward pass.
        validation_loss, validation_accuracy: The `Score` after the update, where it was taken.
    """

    step: int
    seconds: float
    loss: float
    accuracy: float
    forward_cycles: int
    forward_residual: float
    forward_converged: bool
    adjoint_cycles: int
    adjoint_residual: float
    adjoint_converged: bool
    validation_loss: float | None = None
    validation_accuracy: float | None = None
