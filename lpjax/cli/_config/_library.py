"""The config files, ours and the user's, as Hydra composes them."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from lpjax.cli._config._arguments import flatten
from lpjax.cli._config._schema import GROUPS
from lpjax.cli._suggest import unknown_choice

_CONFIGS = "lpjax.cli.configs"
CHOSEN = ("experiment", *GROUPS, "optimizer")


class Composed(NamedTuple):
    """What the files say.

    Attributes:
        settings: The values that they set, by dotted key. `GROUP.name` is the kind of a group.
        choices: The option of each group, or None.
        sweep: The arguments under `hydra.sweeper.params`.
    """

    settings: dict[str, Any]
    choices: dict[str, str | None]
    sweep: list[str]


class Library:
    """The options of every group. Each combination of them is read once."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = folders
        self._composed: dict[tuple[str, ...], Composed] = {}
        experiments = (files(_CONFIGS) / "experiment").iterdir()
        self._ours = {
            "experiment": sorted(file.name.removesuffix(".yaml") for file in experiments),
            **{group: [option.name for option in options] for group, options in GROUPS.items()},
            "optimizer": [],
        }
        self._theirs = {
            group: {
                path.relative_to(folder / group).with_suffix("").as_posix(): path
                for folder in reversed(folders)
                for path in sorted((folder / group).rglob("*.yaml"))
            }
            for group in CHOSEN
        }

    def choices(self) -> dict[str, list[str]]:
        """The names that each config group offers."""
        return {
            group: [*{**dict.fromkeys(self._ours[group]), **self._theirs[group]}]
            for group in CHOSEN
        }

    def own_files(self, choices: dict[str, str | None]) -> list[str]:
        """The user's files among `choices`."""
        paths = (self._theirs[group].get(name or "") for group, name in choices.items())
        return [str(path) for path in paths if path]

    def read(self, chosen: Mapping[str, str | None]) -> Composed:
        """Compose the `chosen` options. An experiment's keys for one that they replace are lost."""
        for group, name in chosen.items():
            if name is not None and name not in (names := self.choices()[group]):
                if not names:
                    raise ValueError(
                        f"{group}={name} needs {group}/{name}.yaml in a --config-dir. Without one, "
                        f"write optimizer._target_=optax.{name}."
                    )
                raise unknown_choice(group, name, names)
        whole = self._compose(chosen)
        meant = self._compose({key: chosen[key] for key in chosen.keys() & {"experiment"}}).choices
        replaced = {group for group in CHOSEN if whole.choices[group] != meant[group]}
        if whole.choices["adjoint"] is None and "solver" in replaced:
            replaced.add("adjoint")
        if not replaced:
            return whole
        bare = self._compose({**whole.choices, "experiment": None})
        settings = {k: v for k, v in whole.settings.items() if k.split(".")[0] not in replaced}
        settings |= {k: v for k, v in bare.settings.items() if k.split(".")[0] in replaced}
        return whole._replace(settings=settings)

    def _compose(self, chosen: Mapping[str, str | None]) -> Composed:
        overrides = tuple(
            f"{group}={_quoted(name)}" if name else "~experiment"
            for group, name in chosen.items()
            if name or group == "experiment"
        )
        if overrides not in self._composed:
            try:
                tree = self._run_hydra(overrides)
            except Exception as error:  # Hydra, OmegaConf and the YAML parser each have their own.
                reason = " ".join(str(error).split("Config search path")[0].split())
                raise ValueError(f"Cannot read the config files: {reason}") from error
            self._composed[overrides] = self._unpack(tree)
        return self._composed[overrides]

    def _run_hydra(self, overrides: Sequence[str]) -> Any:
        for group, options in GROUPS.items():
            for option in options:
                ConfigStore.instance().store(option.name, {"name": option.name}, group=group)
        path = ",".join(_quoted(f"file://{folder}") for folder in self._folders)
        with (
            hydra.initialize_config_module(_CONFIGS, version_base="1.3"),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # Of a name that is taken, which is refused later.
            overrides = [*overrides, f"hydra.searchpath=[{path}]"]
            return OmegaConf.to_container(
                hydra.compose("train", overrides, return_hydra_config=True)
            )

    def _unpack(self, tree: dict[str, Any]) -> Composed:
        own = tree.pop("hydra")
        choices = {group: own["runtime"]["choices"].get(group) for group in CHOSEN}
        for group, name in choices.items():
            if name in self._ours[group] and name in self._theirs[group]:
                raise ValueError(
                    f"{self._theirs[group][name]} has the name of one of lpjax's own. Rename it, "
                    f"and build on that one with `defaults: [{name}]`."
                )
        if isinstance(tree.pop("experiment", None), dict):
            raise ValueError(
                f"experiment/{choices['experiment']}.yaml must begin with `# @package _global_`."
            )
        sweep = [f"{key}={value}" for key, value in (own["sweeper"].get("params") or {}).items()]
        return Composed(dict(flatten(tree)), choices, sweep)


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
