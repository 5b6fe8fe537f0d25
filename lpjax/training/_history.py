"""What is kept of each training step, and of the whole."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax


class _WithMetrics:
    """The caller's own metrics lie beside a named tuple's fields, which unpack as ever."""

    metrics: Mapping[str, float] = MappingProxyType({})

    def _with(self, metrics: Mapping[str, float]) -> Self:
        if metrics:
            self.metrics = dict(metrics)
        return self

    def _replace(self, **fields: Any) -> Self:
        return super()._replace(**fields)._with(self.metrics)  # type: ignore[misc]

    def __repr__(self) -> str:
        own = f", metrics={self.metrics}" if self.metrics else ""
        return f"{super().__repr__()[:-1]}{own})"


class _Score(NamedTuple):
    loss: float
    accuracy: float | None


class Score(_WithMetrics, _Score):
    """The result of `evaluate`.

    Attributes:
        loss: The mean loss, without penalties.
        accuracy: From 0 to 1; None unless the labels are classes or a metric has this name.
        metrics: The mean of each of your own metrics. It is not one of the tuple's fields.
    """


class _Record(NamedTuple):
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


class Record(_WithMetrics, _Record):
    """One step of training, and one row of `metrics.csv`.

    Solves inside a `jit`, a `vmap` or a loop report their mean residual, and are left out if their
    result gets no gradient.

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
        metrics: Your own metrics by name, and as "validation_NAME" where the step was validated.
            It is not one of the tuple's fields.
    """


def record_of(values: Mapping[str, Any]) -> Record:
    """The inverse of `columns`."""
    fields = {name: values.get(name) for name in Record._fields}
    own = {name: x for name, x in values.items() if name not in fields and x is not None}
    return Record(**fields)._with(own)  # type: ignore[arg-type]


def columns(record: Record) -> dict[str, Any]:
    return {**record._asdict(), **record.metrics}


def with_score(record: Record, score: Score) -> Record:
    scores = {**score._asdict(), **score.metrics}
    return record_of(columns(record) | {f"validation_{name}": x for name, x in scores.items()})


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
