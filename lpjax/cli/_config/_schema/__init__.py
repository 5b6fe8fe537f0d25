"""The typed keys of `lpjax train`, and the objects that they stand for.

To add an option to a group, write its dataclass in the group's module and list it in `OPTIONS`.
"""

from typing import Any

from lpjax.cli._config._schema import _custom, _data, _models, _solvers
from lpjax.cli._config._schema._config import Config
from lpjax.cli._config._schema._models import DenseConfig
from lpjax.cli._config._schema._training import OptimizerConfig

GROUPS: dict[str, tuple[Any, ...]] = {
    "data": _data.OPTIONS,
    "model": (*_models.OPTIONS, _custom.CustomConfig, _custom.OwnConfig),
    "solver": _solvers.OPTIONS,
    "adjoint": _solvers.OPTIONS,
}

__all__ = ["GROUPS", "Config", "DenseConfig", "OptimizerConfig"]
