"""Hydra's config loader, with the rules by which lpjax's groups depend on each other."""

import copy
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from lpjax.cli._config._arguments import parse, quoted
from lpjax.cli._config._schema import GROUPS, Config
from lpjax.cli._config._targets import TARGET, literal
from lpjax.cli._config._tree import Tree, check_keys, checked, completed, merged, overridden
from lpjax.cli._suggest import unknown_choice

CHOSEN = ("experiment", *GROUPS, "optimizer")
_OURS = Path(__file__).parents[1] / "configs"


class Loader(ConfigLoaderImpl):
    """Launchers take it to their workers, so every job is composed by the same rules."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        version.setbase("1.3")
        for group, options in GROUPS.items():
            for option in options:
                ConfigStore.instance().store(option.name, {"name": option.name}, group=group)
        path = create_config_search_path("pkg://lpjax.cli.configs")
        for folder in folders:
            path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        super().__init__(path)
        self.folders, self.app = folders, Hydra("lpjax", self)
        self.sweep_folder: str | None = None  # For a sweep's own files.
        self._read_before: dict[tuple[str | None, ...], tuple[DictConfig, Tree]] = {}
        self._times: dict[Any, str] = {}
        keys = Config.__dataclass_fields__.keys() - {"train", "multilevel"}
        self._groups = {*self.list_groups("")} - keys | {*CHOSEN}

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        parsed = [parse(each, sweeping=run_mode == RunMode.MULTIRUN) for each in overrides]
        self.validate_sweep_overrides_legal(parsed, run_mode, from_shell)
        keys = {each.key_or_group for each in parsed}
        fixed = [each for each in parsed if not each.is_sweep_override()]
        chosen, others, values = self.sort(fixed)
        is_tuned = any(key.split(".")[0] in ("solver", "adjoint") for key in keys)
        if chosen.get("experiment") == "gru" and not is_tuned:
            chosen["solver"] = "auto"  # Its file holds settings for MGRIT.
        config, tree = self.read(config_name, chosen, others)
        tree = self._with_values(tree, chosen, values)
        # The user's model may make no solve, so it gets MGRIT only on request.
        is_own = _is_own(tree) and not (is_tuned or tree.keys() & {"solver", "adjoint"})
        tree = merged({"solver": {"name": "auto" if is_own else "mgrit"}}, tree)
        _name_folders(config, tree, keys)
        if run_mode == RunMode.RUN:  # In a sweep, only the jobs know which keys there are.
            files = " or ".join(map(str, self._own_files(config.hydra.runtime.choices)))
            check_keys(tree, f" in the command or in {files}" if files else "")
        elif self.sweep_folder:
            config.hydra.sweep.dir = literal(self.sweep_folder)
        with open_dict(config):
            config.update(completed(tree))
        task = [each for each in parsed if not each.is_hydra_override()]
        config.hydra.overrides.task = [self._line(each) for each in task]
        naming = config.hydra.job.config.override_dirname
        config.hydra.job.override_dirname = get_overrides_dirname(task, **naming)
        OmegaConf.get_cache(config)["now"] = self._times  # One command has one time.
        return config

    def sort(self, parsed: list[Override]) -> tuple[dict[str, str], list[str], list[Override]]:
        """Our groups' choices, the arguments that Hydra alone handles, and plain values."""
        chosen, others, values = {}, [], []
        for each in parsed:
            key, is_dict = each.key_or_group, isinstance(each.value(), dict)
            if key in CHOSEN and not is_dict and not each.package:
                if each.is_delete() or each.value() == "":
                    raise ValueError(f"{key} needs an option's name. See `lpjax train --help`.")
                chosen[key] = str(each.value())
            elif each.is_hydra_override() or (key.split("/")[0] in self._groups and not is_dict):
                others.append(str(each.input_line))
            else:
                values.append(each)
        return chosen, others, values

    def read(
        self, name: str | None, chosen: dict[str, str], others: Sequence[str] = ()
    ) -> tuple[DictConfig, Tree]:
        """Hydra's settings, and the values that the files set.

        An experiment's keys for a group are lost if `chosen` replaces its option.
        """
        config, tree = self._read(name, chosen, others)
        alone = {key: chosen[key] for key in chosen.keys() & {"experiment"}}
        groups = [line for line in others if not line.lstrip("+").startswith("hydra.")]
        now, meant = _choices(config), _choices(self._read(name, alone, groups)[0])
        replaced = {group for group in CHOSEN if now[group] != meant[group]}
        if now["adjoint"] is None and "solver" in replaced:
            replaced.add("adjoint")
        if replaced:
            bare = self.options({key: now[key] for key in replaced if now[key]}, name, groups)
            tree = {key: value for key, value in tree.items() if key not in replaced} | bare
        return copy.deepcopy(config), merged(tree, {"experiment": now["experiment"]})

    def options(
        self, chosen: dict[str, str], name: str | None = "train", others: Sequence[str] = ()
    ) -> Tree:
        """The values that these options have without an experiment."""
        tree = self._read(name, chosen, [*others, "~experiment"])[1]
        return {group: tree.get(group, {}) for group in chosen}

    def get_group_options(self, group_name: str, *arguments: Any, **keywords: Any) -> list[str]:
        """Ours come first, in their own order, which numbers the jobs of a `glob`."""
        found = super().get_group_options(group_name, *arguments, **keywords)
        ours = [option.name for option in GROUPS.get(group_name, ()) if option.name in found]
        return [*dict.fromkeys([*ours, *found])]

    def _read(
        self, name: str | None, chosen: dict[str, str], others: Sequence[str]
    ) -> tuple[DictConfig, Tree]:
        lines = [*(f"{group}={quoted(option)}" for group, option in chosen.items()), *others]
        if (name, *lines) in self._read_before:
            return self._read_before[name, *lines]
        for group, option in chosen.items():
            if option not in (known := self.get_group_options(group)) and "/" not in option:
                if known:
                    raise unknown_choice(group, option, known)
                raise ValueError(
                    f"{group}={option} needs {group}/{option}.yaml in a --config-dir. Without one, "
                    f"write optimizer._target_=optax.{option}."
                )
        try:
            with warnings.catch_warnings(action="ignore"):  # Of a name that is refused below.
                config = super().load_configuration(name, lines, RunMode.RUN)
        except Exception as error:  # Hydra, OmegaConf and the YAML parser each have their own.
            reason = f"{error} {error.__cause__ or ''}".split("Config search path")[0]
            raise ValueError(f"Cannot read the config: {' '.join(reason.split())}") from error
        choices, tree = _choices(config), cast(Tree, OmegaConf.to_container(config))
        for path in self._own_files(choices):
            group, option = path.parent.name, path.stem
            names = [each.name for each in GROUPS.get(group, ())]
            if option in names or (_OURS / group / path.name).exists():
                raise ValueError(
                    f"{path} has the name of one of lpjax's own. Rename it, and build on that one "
                    f"with `defaults: [{option}]`."
                )
        if isinstance(tree.get("experiment"), dict):
            file = f"experiment/{choices['experiment']}.yaml"
            raise ValueError(f"{file} must begin with `# @package _global_`.")
        if choices["data"] is None:
            raise ValueError(f"The config {name} must begin with `defaults: [train, _self_]`.")
        del tree["hydra"]
        self._read_before[name, *lines] = OmegaConf.masked_copy(config, "hydra"), merged({}, tree)
        return self._read_before[name, *lines]

    def _own_files(self, choices: Any) -> list[Path]:
        names = [f"{group}/{choices.get(group)}.yaml" for group in CHOSEN]
        return [path for at in self.folders for name in names if (path := at / name).exists()]

    def _with_values(self, tree: Tree, chosen: dict[str, str], values: list[Override]) -> Tree:
        """Between a `model._target_` and a built-in model, the command line's choice counts."""
        model = chosen.get("model", "own")
        if _is_own(tree) and model != "own" and not _is_own(bare := self.options({"model": model})):
            tree = tree | bare
        result = overridden(tree, values)
        if not _is_own(result):
            return result
        if not _is_own(tree):
            if model != "own":
                raise ValueError(
                    f"model.{TARGET} is a whole network, so model={model} would have no effect. "
                    f"Your own step goes in model.step.{TARGET}, with model=custom."
                )
            result = overridden(tree | {"model": {}}, values)
        if result["model"].get("name", "own") not in [each.name for each in GROUPS["model"]]:
            raise ValueError("model.name is lpjax's own key, so it cannot be an argument.")
        return merged(result, {"model.name": "own"})

    def _line(self, override: Override) -> str:
        """Without a needless "+", so that a sweeper sees each key under one name."""
        is_theirs = override.key_or_group.split("/")[0] in self._groups - {*CHOSEN}
        return str(override.input_line).lstrip("" if is_theirs or override.package else "+")


def compose(arguments: list[str], loader: Loader | None = None, name: str = "train") -> Config:
    """The checked config of a single run."""
    config = (loader or Loader()).load_configuration(name, arguments, RunMode.RUN)
    HydraConfig.instance().set_config(config)
    return checked(config)


def given(hydra: Any, kind: str) -> list[str]:
    """The command's arguments of the kind "task" or "hydra", with no interpolation resolved."""
    return cast(list[str], OmegaConf.to_container(hydra.overrides[kind]))


def _choices(config: DictConfig) -> dict[str, Any]:
    choices = {group: config.hydra.runtime.choices.get(group) for group in CHOSEN}
    return choices | {"solver": choices["solver"] or "mgrit"}


def _name_folders(config: DictConfig, tree: Tree, keys: set[str]) -> None:
    """`out` names Hydra's folders, unless the command line does that itself."""
    theirs = keys & {"hydra.run.dir", "hydra.sweep.dir"}
    if theirs and "out" in keys:
        raise ValueError(f"out and {min(theirs)} both name the folder. Give one.")
    if has_out := isinstance(tree.get("out"), str):
        tree["out"] = os.path.expanduser(tree["out"])
    for node in config.hydra.run, config.hydra.sweep:
        written = cast(Tree, OmegaConf.to_container(node))["dir"]
        node.dir = "${out}" if has_out and not theirs else os.path.expanduser(written)


def _is_own(tree: Tree) -> bool:
    return isinstance(tree.get("model"), dict) and TARGET in tree["model"]
