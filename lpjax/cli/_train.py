"""`lpjax train`."""

from lpjax.cli._config._arguments import HELP, MULTIRUN, key_of, split, sweep_of
from lpjax.cli._config._compose import compose, to_yaml
from lpjax.cli._config._library import Library
from lpjax.cli._config._targets import import_from
from lpjax.cli._job import carry_out
from lpjax.cli._join import is_member
from lpjax.cli._sweep import sweep

_HELP = """\
usage: lpjax train [--multirun] [--config-dir DIR] [experiment=NAME] [out=DIR] [key=value ...]

Train a residual network. The folder `out` gets config.yaml, metrics.csv, curves.png,
checkpoints and summary.json. For example:

  lpjax train devices=2 model.depth=128 solver.rtol=1e-3 adjoint=serial
  lpjax train optimizer._target_=optax.sgd +optimizer.momentum=0.9
  lpjax train -m model.depth=32,64 'seed=range(3)'

  -m, --multirun         run every combination of the values, into out/0, out/1, ...
  -cd, --config-dir DIR  your own experiment/NAME.yaml, model/NAME.yaml, ... and Python modules

Groups, each of which brings its own keys (adjoint follows solver until it is set):

{groups}

Keys and their values for this command line (join nested keys with a dot):

{keys}"""


def run(argv: list[str]) -> int:
    """Train as the arguments say, or with `--help` show what they say."""
    line = split(argv, HELP, MULTIRUN)
    library = Library(line.folders)
    import_from(line.folders)
    if line.flags == {MULTIRUN}:
        return sweep(line, library)
    fixed = [a for a in line.arguments if MULTIRUN not in line.flags or sweep_of(a) is None]
    config = compose(fixed, library=library)
    if HELP in line.flags:
        choices = library.choices().items()
        groups = [f"  {group}={'|'.join(names)}" for group, names in choices if names]
        keys = [f"  {text}" for text in to_yaml(config).splitlines() if "  name: " not in text]
        print(_HELP.format(groups="\n".join(groups), keys="\n".join(keys)))
        return 0
    if is_member(config) and "out" not in map(key_of, line.arguments):
        raise ValueError("The processes share one folder, so give each the same out=DIR.")
    named = f"out={config.out}"  # It may hold the time, on which all processes must agree.
    return carry_out(config, config.out, ["train", *argv, *{named} - {*argv}], resume=False)
