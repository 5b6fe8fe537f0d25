"""How ROOT spells the name of a variable, a target or a spectator.

Its Reader spells the names that it is given in the same way, and aborts if a file differs.
"""

import re
from collections.abc import Sequence

from lpjax.formats._tmva._network import TMVANetwork

NAME = "Name"  # An attribute of our own, which ROOT passes over: a name that its spelling changes.

_BLANKS = dict.fromkeys(map(ord, " \t\n\r"))
_OPERATORS = str.maketrans({"*": "_T_", "/": "_D_", "+": "_P_", "-": "_M_"})


def attributes_of(network: TMVANetwork, kind: str, name: str) -> dict[str, str]:
    """Those of the element for `name`: the network's own, and otherwise what ROOT would write."""
    label, defines, expression = name.translate(_BLANKS).partition(":=")
    spelled = {
        "Expression": expression if defines else label,
        "Label": label,
        "Title": name,
        "Unit": "",
        "Internal": re.sub(r"::|[][$!%^&()'<>?=|]", "_", label).translate(_OPERATORS),
        "Type": "F",
        "Min": "0",
        "Max": "0",
    }
    own = network.attributes.get((kind, name), {})
    # One that only repeats the name may come from a file that does not spell it as ROOT does.
    spelled |= {key: value for key, value in own.items() if value != name or key not in spelled}
    if defines or label != name:
        spelled[NAME] = name
    return spelled | {"Expression": str(spelled["Expression"]).translate(_BLANKS)}


def check_distinct(kind: str, names: Sequence[str], spelled: Sequence[dict[str, str]]) -> None:
    """ROOT would scale the first quantity with the same label or expression, and say nothing."""
    for key in "Expression", "Label":
        first: dict[str, int] = {}
        for i, own in enumerate(spelled):
            j = first.setdefault(own[key], i)
            if j != i and NAME in own | spelled[j]:
                raise ValueError(
                    f"ROOT cannot tell the {kind.lower()}s {names[j]!r} and {names[i]!r} apart: "
                    f"both have the {key.lower()} {own[key]!r}"
                )
