"""The files of LayerParallelLearning, the C++ reference code, and what its settings mean here.

`lpjax.training.run_config` puts these parts together and trains.
"""

from lpjax.formats._config import Config
from lpjax.formats._config_file import read_config
from lpjax.formats._examples import read_examples
from lpjax.formats._network import network, objective, solvers
from lpjax.formats._output import Row, optim_header, write_predictions
from lpjax.formats._random import batch_rows
from lpjax.formats._weights import initial_weights, unflatten_weights

__all__ = [
    "Config",
    "Row",
    "batch_rows",
    "initial_weights",
    "network",
    "objective",
    "optim_header",
    "read_config",
    "read_examples",
    "solvers",
    "unflatten_weights",
    "write_predictions",
]
