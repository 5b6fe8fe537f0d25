"""The network in a folder of `lpjax train`, for `lpjax.load_model`."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from lpjax import Solver, training
from lpjax.cli._config._arguments import ALLOW_CODE
from lpjax.cli._predict._run import network_of, on_rows, read_run
from lpjax.data.internal import read_inputs, warn_if_far


class Loaded(training.Predictor):
    """It takes inputs as `lpjax predict` does, in the units of the user's data."""

    def __init__(self, folder: Path, step: Any, allow_code: bool) -> None:
        config, encoding = read_run(folder, [ALLOW_CODE] * allow_code)
        self._network = network_of(config, encoding, folder, step)
        self._rows = on_rows(self._network, config, encoding)
        vars(self).update(vars(self._network))
        self.encoding = self._rows.encoding

    def __call__(self, inputs: Any, **reading: Any) -> Any:
        if self.encoding.task == "tokens":
            return self._network(inputs)
        rows = self._rows
        features, _ = read_inputs(self.encoding, inputs, rows.aliases, **reading)
        warn_if_far(features, rows.lowest, rows.highest, self.encoding._input_names())
        return rows.predict(features)

    def classify(self, inputs: Any, **reading: Any) -> NDArray[Any]:
        if self.encoding.task == "values":
            raise ValueError("This run predicts values, and has no classes. Call the model itself.")
        return self.encoding.decode(self(inputs, **reading))

    def export(self, path: str | os.PathLike[str], inputs: Any = None, **options: Any) -> Any:
        if inputs is None:
            dtype = np.int32 if self.encoding.task == "tokens" else np.float32
            inputs = jax.ShapeDtypeStruct((1, *self.encoding.input_shape), dtype)
        return super().export(path, inputs, **options)

    def _outputs(self, solver: Solver, weights: tuple[Any, Any], inputs: Any) -> Any:
        """With the scaling of the inputs and the targets, so that an export has that too."""
        own = self.encoding
        if own.task != "tokens":
            inputs = (inputs - np.array(own.mean)) / np.where(own.spread, own.spread, np.inf)
        outputs = super()._outputs(solver, weights, inputs)
        if own.task != "values":
            return outputs
        return outputs * jnp.array(own.target_spread) + jnp.array(own.target_mean)
