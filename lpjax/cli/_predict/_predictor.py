"""What `lpjax predict` needs of a network, and the network of a TMVA weight file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpjax.data import Encoding
from lpjax.formats import TMVANetwork


class Predictor(NamedTuple):
    """A trained network, whatever it was read from.

    Attributes:
        encoding: says which columns it takes, and names its outputs.
        predict: gives the outputs for examples that are not yet scaled.
        classify: gives each row of outputs its label, if the network has classes.
        lowest, highest: the range of the training inputs along the last axis, if it is known.
        aliases: for each input, the names that its column may have, best first.
    """

    encoding: Encoding
    predict: Callable[[NDArray], NDArray]
    classify: Callable[[NDArray], Sequence[str]] | None
    lowest: Sequence[float]
    highest: Sequence[float]
    aliases: Sequence[Sequence[str]]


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
    variables = tuple(network.variables)
    encoding = Encoding("values", (len(variables),), tuple(outputs), columns=variables)
    aliases = list(map(names, variables))
    return Predictor(encoding, network.predict, classify, ends("Min"), ends("Max"), aliases)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
