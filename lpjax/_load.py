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
    state: Any = None,
    allow_code: bool = False,
) -> "Predictor":
    """Load a run folder as a `training.Predictor`, which maps inputs to outputs and can export.

    Without `model`, the folder must be one of `lpjax train`. The result then takes inputs as
    `lpjax predict` does: an array, a DataFrame or a file, in the units of the training data. It
    returns logits, or values in their own units, and its `classify` returns the names of the
    classes. Its `export` needs no `inputs`, and takes the same raw numbers. A run on categories,
    dates or gaps needs `export(path, encoded=True)`, which takes what `encoding.encode` returns.

    Args:
        run: The folder.
        model: The model that `training.train` was given. Its own weights are not used.
        step: The step of a checkpoint, or "best". By default the best if the run kept one, and
            otherwise the newest.
        state: For a module from `eqx.nn.make_with_state`, its first state, to give the form.
        allow_code: Import and run the code that the folder's config names by `_target_`.
    """
    folder = Path(run).expanduser()
    if model is not None:
        from lpjax.training import Predictor
        from lpjax.training.internal import stored_weights

        if allow_code:
            raise ValueError("allow_code has no effect with a model, since no config is read.")
        return Predictor(model, *stored_weights(model, folder, step, state))
    if (folder / "checkpoints").is_dir() and not (folder / "config.yaml").exists():
        raise ValueError(
            f"{folder} was written from Python, so it does not say what its model is. Give that "
            "too: load_model(folder, model)."
        )
    from lpjax.cli.internal import Loaded

    return Loaded(folder, step, allow_code)
