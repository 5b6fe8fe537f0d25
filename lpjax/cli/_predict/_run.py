"""The network in a run folder, for `lpjax predict`."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from lpjax import Serial, training
from lpjax.cli._config._schema import Config
from lpjax.cli._config._schema._data import TableConfig
from lpjax.cli._config._stored import stored_config
from lpjax.cli._memory import check_limits
from lpjax.cli._own_data import encoding_of, stored_encoding
from lpjax.cli._predict._predictor import Predictor
from lpjax.data import Dataset, Encoding, Examples
from lpjax.data.internal import check_fits, standardized
from lpjax.training.internal import example_of, first_params, misfit, stored_weights

_BATCH = 500
_BYTE = (255.0,)


def from_run(folder: Path, arguments: list[str]) -> Predictor:
    """A run's best weights, or else its newest. `arguments` are the flags of `stored_config`."""
    config, encoding = read_run(folder, arguments)
    if encoding.task == "tokens":
        raise ValueError(
            f"{folder} holds a model of token sequences, whose inputs and outputs are not rows. "
            "Use lpjax.load_model in Python."
        )
    return on_rows(network_of(config, encoding, folder), config, encoding)


def read_run(folder: Path, arguments: list[str]) -> tuple[Config, Encoding]:
    config = stored_config(folder, arguments)
    check_limits(config.model)
    return config, stored_encoding(folder) or _rebuilt(config, folder)


def on_rows(network: Callable[[NDArray], Any], config: Config, encoding: Encoding) -> Predictor:
    """`network` between the units of the user's data."""

    def predict(inputs: NDArray) -> NDArray:
        if encoding.spread == _BYTE and not encoding.table_width:
            inputs = _as_bytes(inputs)
        elif encoding.highest and np.median(encoding.highest) > 15 and _are_fractions(inputs):
            warnings.warn(
                "All inputs lie from 0 to 1, but those of the training run up to "
                f"{max(encoding.highest):g}. Give them in the same units.",
                stacklevel=2,
            )
        outputs = _in_batches(
            lambda x: np.asarray(network(standardized(x, encoding.mean, encoding.spread))), inputs
        )
        outputs = encoding.decode(outputs) if encoding.task == "values" else outputs
        if not (finite := np.isfinite(outputs).all(axis=1)).all():
            row = finite.argmin() + 1
            raise ValueError(f"row {row} of {len(outputs)} makes the network overflow")
        return outputs

    def classify(outputs: NDArray) -> list[str]:
        return [encoding.outputs[i] for i in outputs.argmax(axis=1)]

    if isinstance(config.data, TableConfig):  # Version 1 of data.json does not have the mark.
        encoding = replace(encoding, decimal=config.data.mark() or encoding.decimal)
    return Predictor(
        encoding,
        predict,
        classify if encoding.task == "classes" else None,
        *_training_range(config, encoding),
        aliases=[["x"], ["y"]] * (config.data.name == "peaks"),
    )


def _training_range(config: Config, encoding: Encoding) -> tuple[Sequence[float], Sequence[float]]:
    if encoding.lowest or config.data.name in ("table", "arrays"):
        return encoding.lowest, encoding.highest
    # The built-in data sets are scaled to about this size.
    mean, reach = np.array(encoding.mean), 3 * np.array(encoding.spread)
    return (mean - reach).tolist(), (mean + reach).tolist()


def _are_fractions(inputs: NDArray) -> bool:
    return bool(inputs.min() >= 0 and inputs.max() <= 1 and ((inputs > 0) & (inputs < 1)).any())


def _rebuilt(config: Config, folder: Path) -> Encoding:
    """For a run without a description of its data. A user's file may have changed since."""
    path = Path(getattr(config.data, "path", None) or "").expanduser()
    if config.data.name == "table" or (config.data.name == "arrays" and not path.is_dir()):
        raise ValueError(
            f"{folder} has lost its data.json, which holds the scaling and the labels."
        )
    try:
        return encoding_of(config.data.build())
    except (OSError, ValueError) as error:
        raise ValueError(f"{folder} has no data.json, so its data set is needed: {error}") from None


def network_of(
    config: Config, encoding: Encoding, folder: Path, step: Any = None
) -> training.Predictor:
    """The exact forward pass."""
    shape, count = encoding.input_shape, len(encoding.outputs)
    check_fits("One example", 8 * int(np.prod(shape, dtype=object)), f"Check {folder}/data.json.")
    inputs = np.zeros((1, *shape), np.int32 if encoding.task == "tokens" else np.float32)
    labels = np.zeros({"values": (1, count), "tokens": inputs.shape}.get(encoding.task, (1,)))
    example = Examples(inputs, labels, encoding.task)
    model = config.model.build(Dataset(example, example, count))  # A model reads only its shapes.

    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs a traceback for damage.
    params, state = stored_weights(model, folder, step)
    like = jax.eval_shape(lambda: first_params(model, jax.random.key(0), example_of(model, inputs)))
    if fault := misfit(like, params):
        raise ValueError(f"The weights in {folder} do not fit its config and its data: {fault}.")
    if step is None and not (folder / "summary.json").is_file():
        warnings.warn("The run has not finished; its newest checkpoint is used.", stacklevel=2)
    return training.Predictor(model, params, state, solver=Serial())


def _in_batches(function: Any, inputs: NDArray) -> NDArray:
    """The last batch is filled up with its last row, so that all share one compilation."""
    size = min(_BATCH, len(inputs))
    starts = range(0, len(inputs), size)
    rows = (np.minimum(np.arange(start, start + size), len(inputs) - 1) for start in starts)
    return np.concatenate([function(inputs[batch]) for batch in rows])[: len(inputs)]


def _as_bytes(pixels: NDArray) -> NDArray:
    """Pictures are as often saved from 0 to 1, which as bytes would all be black."""
    if pixels.dtype.kind not in "fb" or not 0 < pixels.max() <= 1:
        return pixels
    warnings.warn("No pixel is above 1, so they are taken to run from 0 to 1.", stacklevel=2)
    return pixels * 255.0
