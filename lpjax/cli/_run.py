"""`lpjax run`."""

import functools
import sys
import warnings

from lpjax.cli._mesh import MOST_DEVICES, layer_mesh
from lpjax.cli._parser import Parser
from lpjax.formats import read_config
from lpjax.training import run_config


def run(argv: list[str]) -> None:
    parser = Parser(
        prog="lpjax run",
        description="Train as a config file of the C++ code LayerParallelLearning says, and write "
        "optim.dat and classprediction.dat in the working directory.",
    )
    parser.add_argument("config", metavar="FILE.cfg", help="the settings, as 'key = value' lines")
    parser.add_argument(
        "--devices", type=int, default=1, metavar="N", help="share the layers among N devices"
    )
    options = parser.parse_args(argv)
    if not 1 <= options.devices <= MOST_DEVICES:
        parser.error(f"--devices must be from 1 to {MOST_DEVICES}, not {options.devices}")
    with warnings.catch_warnings(record=True) as doubts:
        config = read_config(options.config)
    for doubt in doubts:
        print(f"lpjax: warning: {doubt.message}", file=sys.stderr)
    mesh, echo = layer_mesh(options.devices), functools.partial(print, flush=True)
    _, rows, accuracy = run_config(config, mesh=mesh, echo=echo)
    reason = "gtol" if rows[-1].gradient_norm < config.gtol else "optim_maxiter"
    print(f"Reached {reason} at iteration {rows[-1].iteration}. The history is in optim.dat.")
    if accuracy is not None:
        print(f"Validation accuracy {accuracy:.2f}%. The predictions are in classprediction.dat.")
