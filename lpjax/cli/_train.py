"""`lpjax train`."""

import logging
import sys
from dataclasses import asdict

from lpjax.cli._compose import choices, compose, to_yaml
from lpjax.cli._curves import plot_curves
from lpjax.cli._mesh import layer_mesh
from lpjax.cli._schema import Config
from lpjax.training import Run, train

_HELP = """\
usage: lpjax train [experiment=NAME] [out=DIR] [key=value ...]

Train a residual network. DIR gets config.yaml, metrics.csv, curves.png, checkpoints
and summary.json. For example:

  lpjax train devices=2 model.depth=128 solver.rtol=1e-3 adjoint=serial

Groups, each of which brings its own keys (adjoint follows solver until it is set):

{groups}

Keys and their values for this command line (join nested keys with a dot):

{keys}"""


def run(argv: list[str]) -> None:
    """Train as the arguments say, or with `--help` show what they say."""
    arguments = [argument for argument in argv if argument not in ("-h", "--help")]
    config = compose(arguments)
    if arguments == argv:
        _train(config)
        return
    groups = [f"  {group}={'|'.join(names)}" for group, names in choices().items()]
    keys = [f"  {line}" for line in to_yaml(config).splitlines() if "  name: " not in line]
    print(_HELP.format(groups="\n".join(groups), keys="\n".join(keys)))


def _train(config: Config) -> None:
    mesh = layer_mesh(config.devices)
    solver, adjoint = config.solver.build(mesh), config.adjoint.build(mesh)
    if mesh is not None and solver.mesh is None and adjoint.mesh is None:
        print("lpjax: the serial solver uses only one of the devices", file=sys.stderr)
    out = Run(config.out, to_yaml(config))
    dataset = config.data.build()
    # JAX would log a traceback for solver.on_failure=raise, which `main` reports.
    logging.getLogger("jax._src.callback").setLevel(logging.CRITICAL)
    try:
        _, history = train(
            config.model.build(dataset.classes),
            dataset,
            config.optimizer.build(config.train.steps),
            solver=solver,
            adjoint=adjoint,
            seed=config.seed,
            run=out,
            **asdict(config.train),
        )
    finally:
        if out.history:
            plot_curves(out.history).savefig(out.folder / "curves.png")
            print(f"The run is in {out.folder}")
    last = history[-1]
    print(
        f"Validation accuracy {last.validation_accuracy:.2%} "
        f"after {last.step} steps and {last.seconds:.0f} s"
    )
