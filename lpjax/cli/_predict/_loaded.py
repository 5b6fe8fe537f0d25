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

_LARGEST_OFFSET = 1e4  # In spreads. Beyond it, float32 keeps under three digits of an input.


class Loaded(training.Predictor):
    """It takes inputs as `lpjax predict` does, in the units of the user's data."""

    def __init__(self, folder: Path, step: Any, allow_code: bool) -> None:
        config, encoding = read_run(folder, [ALLOW_CODE] * allow_code)
        vars(self).update(vars(network_of(config, encoding, folder, step)))
        self._rows = on_rows(lambda x: self._bare()(x), config, encoding)
        self.encoding = self._rows.encoding

    def __call__(self, inputs: Any, **reading: Any) -> Any:
        if self.encoding.task == "tokens":
            return self._bare()(inputs)
        rows = self._rows
        features, _ = read_inputs(self.encoding, inputs, rows.aliases, **reading)
        warn_if_far(features, rows.lowest, rows.highest, self.encoding._input_names())
        return rows.predict(features)

    def classify(self, inputs: Any, **reading: Any) -> NDArray[Any]:
        if self.encoding.task == "values":
            raise ValueError("This run predicts values, and has no classes. Call the model itself.")
        return self.encoding.decode(self(inputs, **reading))

    def export(
        self,
        path: str | os.PathLike[str],
        inputs: Any = None,
        *,
        encoded: bool = False,
        **options: Any,
    ) -> Any:
        own = self.encoding
        if not hasattr(inputs, "dtype"):  # A table says nothing that the encoding does not.
            dtype = np.int32 if own.task == "tokens" else np.float32
            inputs = jax.ShapeDtypeStruct((1, *own.input_shape), dtype)
        if encoded:
            return self._bare().export(path, inputs, **options)
        spread = np.where(own.spread, own.spread, np.inf)
        if not own._is_plain() or (np.abs(own.mean) > _LARGEST_OFFSET * spread).any():
            raise ValueError(
                "This run has categories, dates, gaps or numbers with a large offset, which an "
                "array of float32 cannot hold. With encoded=True, the export takes what "
                "encoding.encode returns, and gives what encoding.decode takes."
            )
        return super().export(path, inputs, **options)

    def _bare(self) -> training.Predictor:
        return training.Predictor(self._model, self.params, self.state, solver=self._solver)

    def _outputs(self, solver: Solver, weights: tuple[Any, Any], inputs: Any) -> Any:
        """With the scaling of the inputs and the targets, so that an export has that too."""
        own = self.encoding
        if own.task != "tokens":
            inputs = (inputs - np.array(own.mean)) / np.where(own.spread, own.spread, np.inf)
        outputs = super()._outputs(solver, weights, inputs)
        if own.task != "values":
            return outputs
        return outputs * jnp.array(own.target_spread) + jnp.array(own.target_mean)
