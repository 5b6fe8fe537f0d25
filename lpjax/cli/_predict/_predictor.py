"""What `lpjax predict` needs of a network, and the network of a TMVA weight file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpjax.formats import TMVANetwork


class Predictor(NamedTuple):
    """A trained network, whatever it was read from.

    Attributes:
        shape: that of one example.
        inputs: for each input, the names that its column may have, best first; or no names.
        outputs: the names of the columns that `predict` returns.
        classify: gives each row of outputs its label, if the network has classes.
        needs_names: a header has to have the names; otherwise it may also have none of them.
        positions, table_width: where the inputs stood in the table that it was trained on.
        lowest, highest: the range of the training inputs along the last axis, if it is known.
        decimal: the mark that was given for the table that it was trained on.
    """

    shape: tuple[int, ...]
    inputs: Sequence[Sequence[str]]
    outputs: Sequence[str]
    predict: Callable[[NDArray], NDArray]
    classify: Callable[[NDArray], Sequence[str]] | None
    needs_names: bool = True
    positions: Sequence[int] = ()
    table_width: int = 0
    lowest: Sequence[float] = ()
    highest: Sequence[float] = ()
    decimal: str | None = None


def from_tmva(network: TMVANetwork) -> Predictor:
    def names(variable: str) -> list[str]:
        own = network.attributes.get(("Variable", variable), {})
        is_array = variable.startswith(f"{own.get('Expression')}[")  # Its entries share the others.
        keys = ["Internal"] if is_array else ["Expression", "Label", "Internal"]
        return [*dict.fromkeys([variable, *(own[key] for key in keys if own.get(key))])]

    def ends(key: str) -> list[float]:
        found = (network.attributes.get(("Variable", name), {}) for name in network.variables)
        return [_number(own.get(key, "")) for own in found]

    def largest(outputs: NDArray) -> list[str]:
        return [network.classes[i] for i in outputs.argmax(axis=1)]

    def signal_or_not(outputs: NDArray) -> list[str]:
        signal, other = sorted(network.classes, key=lambda name: name != "Signal")
        return np.where(outputs[:, 0] > 0.5, signal, other).tolist()

    outputs = network.output_names
    classify = None
    if network.classes and len(outputs) > 1:
        classify = largest
    elif network.classes and network.output == "sigmoid":
        classify = signal_or_not
    inputs = list(map(names, network.variables))
    return Predictor(
        (len(inputs),),
        inputs,
        outputs,
        network.predict,
        classify,
        lowest=ends("Min"),
        highest=ends("Max"),
    )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
