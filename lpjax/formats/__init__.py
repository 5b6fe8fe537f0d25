"""Other programs' files: LayerParallelLearning's, ROOT TMVA's weights and GPT-2's checkpoints.

`lpjax.training.run_config` trains from a config of LayerParallelLearning, the C++ reference code.
"""

from lpjax.formats._config import Config
from lpjax.formats._config_file import read_config
from lpjax.formats._examples import read_examples
from lpjax.formats._gpt2 import read_gpt2
from lpjax.formats._network import network, objective, solvers
from lpjax.formats._output import Row, optim_header, write_predictions
from lpjax.formats._random import batch_rows
from lpjax.formats._tmva._network import TMVANetwork, TMVANormalize
from lpjax.formats._tmva._read import read_tmva
from lpjax.formats._tmva._write import write_tmva
from lpjax.formats._weights import initial_weights, unflatten_weights

__all__ = [
    "Config",
    "Row",
    "TMVANetwork",
    "TMVANormalize",
    "batch_rows",
    "initial_weights",
    "network",
    "objective",
    "optim_header",
    "read_config",
    "read_examples",
    "read_gpt2",
    "read_tmva",
    "solvers",
    "unflatten_weights",
    "write_predictions",
    "write_tmva",
]
