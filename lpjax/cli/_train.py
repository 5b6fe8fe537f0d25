"""`lpjax train`, which is a Hydra application."""

import argparse
import contextlib
import io
import logging
import warnings

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lpjax.cli._config._arguments import existing, parse, parser_of
from lpjax.cli._config._compose import CHOSEN, Loader, compose, given
from lpjax.cli._config._targets import import_from
from lpjax.cli._config._tree import checked, to_yaml
from lpjax.cli._folder import check_free, no_empty_folder
from lpjax.cli._join import is_member
from lpjax.cli._parser import show_warning
from lpjax.cli._sweep import sweep
from lpjax.cli._task import Task

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_HELP = """\
usage: lpjax train [OPTION ...] [experiment=NAME] [out=DIR] [key=value ...]

Train a residual network. The folder `out` gets config.yaml, metrics.csv, curves.png,
checkpoints and summary.json. For example:

  lpjax train devices=2 model.depth=128 solver.rtol=1e-3 adjoint=serial
  lpjax train model._target_=my_package.MyModel optimizer._target_=optax.sgd
  lpjax train -m model.depth=32,64 'seed=range(3)' hydra/launcher=joblib

  -m, --multirun           run every combination of the values, into out/0, out/1, ...
  -cd, --config-dir DIR    your own experiment/NAME.yaml, model/NAME.yaml, ... and Python modules
  -cn, --config-name NAME  start from your own NAME.yaml in that folder
  -c, --cfg job|hydra|all  print the config; it takes --resolve and --package KEY
  -i, --info [TOPIC]       print Hydra's {topics}

Groups, each of which brings its own keys (adjoint follows solver until it is set):

{groups}

Keys and their values for this command line (join nested keys with a dot):

{keys}"""


def run(argv: list[str]) -> int:
    """Train as the arguments say, or show what they say."""
    line = _read(argv)
    loader = Loader(existing(line.folders))
    import_from(loader.folders)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            return _dispatch(line, loader, argv)
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(" ".join(str(error).split())) from error


def _read(argv: list[str]) -> argparse.Namespace:
    parser = parser_of("train")
    parser.add_argument("--config-path", "-cp", dest="folders", action="append")
    parser.add_argument("--config-name", "-cn", dest="name", default="train")
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--run", "-r", action="store_true")
    modes.add_argument("--multirun", "-m", action="store_true")
    modes.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    modes.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO)
    line = parser.parse_mixed(argv)
    if (line.package or line.resolve) and not line.cfg:
        parser.error("--package and --resolve have no effect without --cfg")
    return line


def _dispatch(line: argparse.Namespace, loader: Loader, argv: list[str]) -> int:
    name, arguments = line.name, line.arguments
    if line.help:
        fixed = [a for a in arguments if not parse(a, sweeping=line.multirun).is_sweep_override()]
        options = {group: "|".join(loader.get_group_options(group)) for group in CHOSEN}
        groups = "\n".join(f"  {group}={names}" for group, names in options.items() if names)
        lines = to_yaml(compose(fixed, loader, name)).splitlines()
        keys = "\n".join(f"  {text}" for text in lines if "  name: " not in text)
        print(_HELP.format(topics=", ".join(_INFO[1:]), groups=groups, keys=keys))
    elif line.cfg:
        loader.app.show_cfg(name, arguments, line.cfg, line.package, line.resolve)
    elif line.info:
        hydra, log = loader.load_configuration(name, arguments, RunMode.RUN).hydra, logging.root
        level, handlers = log.level, [*log.handlers]
        loader.app.show_info(line.info, name, given(hydra, "hydra") + given(hydra, "task"))
        log.setLevel(level)  # Hydra prints by debug logging, which JAX would go on to use.
        log.handlers = handlers
    else:
        is_sweep = line.multirun or (
            not line.run and loader.app.get_mode(name, arguments) == RunMode.MULTIRUN
        )
        mode = RunMode.MULTIRUN if is_sweep else RunMode.RUN
        if is_sweep or line.run:
            arguments = [*arguments, f"hydra.mode={mode.name}"]
        config = loader.load_configuration(name, arguments, mode)
        _check_hydra_keys(config, is_sweep)
        if is_sweep:
            return sweep(config, loader)
        return _run_once(config, loader, arguments, argv)
    return 0


def _check_hydra_keys(config: DictConfig, is_sweep: bool) -> None:
    idle = ("hydra.run.",) if is_sweep else ("hydra.sweep", "hydra.launcher")
    for argument in given(config.hydra, "hydra"):
        if argument.lstrip("+").replace("/", ".").startswith(idle):
            raise ValueError(f"{argument} has no effect with{'out' * (not is_sweep)} --multirun.")
    has_sweep = OmegaConf.select(config, "hydra.sweeper.params") is not None
    if not is_sweep and (has_sweep or config.hydra.runtime.choices["hydra/launcher"] != "basic"):
        warnings.warn("The config's sweep and launcher need --multirun.", stacklevel=1)
    if config.hydra.verbose and config.hydra.job_logging.root is None:
        warnings.warn("hydra.verbose needs hydra/job_logging=stdout.", stacklevel=1)


def _run_once(config: DictConfig, loader: Loader, arguments: list[str], argv: list[str]) -> int:
    name = config.hydra.job.config_name
    is_named = any(a.lstrip("+").startswith(("out=", "hydra.run.dir=")) for a in arguments)
    HydraConfig.instance().set_config(config)
    if is_member(checked(config)) and not is_named:
        raise ValueError("The processes share one folder, so give each the same out=DIR.")
    check_free(folder := HydraConfig.get().run.dir)
    with no_empty_folder(folder), contextlib.ExitStack() as cleanup:

        def task(job: DictConfig) -> int:
            try:
                return Task(loader.folders).train(job, ["train", *argv])
            except Exception:  # Hydra would add a line of its own to our one message.
                cleanup.enter_context(contextlib.redirect_stderr(io.StringIO()))
                raise

        return loader.app.run(name, task, arguments).return_value
