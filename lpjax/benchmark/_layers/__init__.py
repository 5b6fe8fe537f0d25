"""Each layer with a hand-written VJP, beside the plain form that autodiff gets."""

import importlib
import pkgutil

from lpjax.benchmark._layers._case import LayerCase


def all_cases() -> dict[str, LayerCase]:
    """Gather the `CASES` of every module here whose name does not start with an underscore."""
    cases: dict[str, LayerCase] = {}
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            more = importlib.import_module(f"{__name__}.{module.name}").CASES
            if repeated := sorted(cases.keys() & more.keys()):
                raise ValueError(f"{module.name} repeats the names of the cases {repeated}")
            cases |= more
    return cases
