"""`lpjax train`."""

from lpjax.cli._compose import choices, compose, key_of, to_yaml
from lpjax.cli._job import carry_out
from lpjax.cli._join import is_member

_HELP = """\
usage: lpjax train [experiment=NAME] [out=DIR] [key=value ...]

Train a residual network. DIR gets config.yaml, metrics.csv, curves.png, checkpoints
and summary.json. For example:

  lpjax train devices=2 model.depth=128 solver.rtol=1e-3 adjoint=serial

Groups, each of which brings its own keys (adjoint follows solver until it is set):

{groups}

Keys and their values for this command line (join nested keys with a dot):

{keys}"""


def run(argv: list[str]) -> int:
    """Train as the arguments say, or with `--help` show what they say."""
    arguments = [argument for argument in argv if argument not in ("-h", "--help")]
    config = compose(arguments)
    if arguments != argv:
        groups = [f"  {group}={'|'.join(names)}" for group, names in choices().items()]
        keys = [f"  {line}" for line in to_yaml(config).splitlines() if "  name: " not in line]
        print(_HELP.format(groups="\n".join(groups), keys="\n".join(keys)))
        return 0
    if is_member(config) and "out" not in map(key_of, arguments):
        raise ValueError("The processes share one folder, so give each the same out=DIR.")
    return carry_out(config, config.out, ["train", *argv, f"out={config.out}"], resume=False)
