"""From a run folder to a model that predicts."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from lpjax.training import Predictor


def load_model(
    run: str | os.PathLike[str],
    model: Any = None,
    *,
    step: int | Literal["best"] | None = None,
    allow_code: bool = False,
) -> "Predictor":
    """Load a run folder as a `training.Predictor`, which maps inputs to outputs and can export."""
    from lpjax.training.internal import stored_predictor

    return stored_predictor(model, Path(run).expanduser(), step)
