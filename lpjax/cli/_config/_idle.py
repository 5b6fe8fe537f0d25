"""Keys that another key's value leaves without effect."""

import operator
import warnings

from lpjax.cli._config._schema import Config


def idle_keys(config: Config) -> dict[str, str]:
    """Each such key, with the reason."""
    idle, method = {}, config.multilevel.method
    if method is None:
        idle["multilevel.levels"] = "without multilevel.method"
    if method != "nested_iteration":
        idle["multilevel.steps"] = "without multilevel.method=nested_iteration"
    if config.model.name == "neural_ode" and config.model.weights != "spline":
        idle["model.knots"] = idle["model.degree"] = "without model.weights=spline"
    if {config.solver.name, config.adjoint.name} <= {"serial", "pipeline"}:
        idle["train.warm_start"] = f"with solver={config.solver.name}, which does not iterate"
    if (config.train.patience or 0) * config.train.validate_every >= config.train.steps:
        idle["train.patience"] = "in a run of so few validations; lower train.validate_every"
    return idle


def warn_of_idle_keys(config: Config) -> None:
    for key, reason in idle_keys(config).items():
        section, name = key.split(".")
        if operator.attrgetter(key)(config) != getattr(type(getattr(config, section)), name):
            warnings.warn(f"{key} has no effect {reason}.", stacklevel=2)
