"""`lpjax resume`."""

from pathlib import Path

from lpjax.cli._config._arguments import ALLOW_CODE, parser_of
from lpjax.cli._config._stored import stored_config
from lpjax.cli._job import carry_out

_HELP = """\
usage: lpjax resume DIR [--allow-code] [--config-dir DIR] [key=value ...]

Continue the run in DIR from its newest checkpoint, with the settings in its config.yaml.
The keys are those of `lpjax train`, except experiment, out, seed, data, and those under model and
multilevel. For example:

  lpjax resume runs/mine                     # go on as if nothing had happened
  lpjax resume runs/mine devices=4           # on another number of devices
  lpjax resume runs/mine train.steps=5000    # extend it, even if it has finished

  --allow-code           import and run what the stored config names by _target_
  -cd, --config-dir DIR  where those modules are, if not in the working directory"""


def run(argv: list[str]) -> int:
    """Continue the run that the first argument names."""
    parser = parser_of("resume")
    parser.add_argument(ALLOW_CODE, action="store_true")
    line = parser.parse_mixed(argv)
    if line.help:
        print(_HELP)
        return 0
    if not line.arguments:
        raise ValueError("Name the run's folder: lpjax resume DIR [key=value ...]")
    folder, *arguments = line.arguments
    arguments += [f"--config-dir={path}" for path in line.folders] + [ALLOW_CODE] * line.allow_code
    config = stored_config(Path(folder).expanduser(), arguments)
    return carry_out(config, folder, ["resume", *argv], resume=True)
