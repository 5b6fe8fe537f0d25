"""Weights that several layers use. Only their owner stores them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from lpjax.layers import TreeDense
from lpjax.models import _parts
from lpjax.models._graph._nodes import Node


def check_sources(nodes: Sequence[Node]) -> None:
    """Raise unless every `share` names an earlier layer of the same type, or an earlier input."""
    known = {}
    for node in nodes:
        known[node.name] = node
        with node._naming():
            for slot, name, index in _sources(node):
                if name not in known:
                    raise ValueError(f"it shares the weights of {name!r}, not an earlier layer")
                if type(known[name].layer) is not type(node.layer):
                    other = _parts.kind(known[name].layer)
                    raise ValueError(f"it cannot share with {name!r}, which is a {other}")
                if isinstance(node.layer, TreeDense):
                    raise ValueError("a TreeDense cannot share weights, which belong to its tree")
                if node.frozen and not known[name].frozen:
                    raise ValueError(
                        f"it is frozen, but uses the weights of {name!r}, which are trained; "
                        "freeze that layer too"
                    )
                tables = [getattr(n.layer, "connections", None) for n in (node, known[name])]
                if tables[0] != tables[1]:
                    raise ValueError(f"to share with {name!r} it needs the same connections")
                if name == node.name and (slot is None or index is None or index >= slot):
                    raise ValueError(
                        f"of its own weights it can share only an earlier input's, as '{name}[0]'"
                    )


def drop_shared(nodes: Sequence[Node], params: dict[str, Any]) -> dict[str, Any]:
    """From weights for every layer, remove those that it borrows, if their shapes agree."""
    kept = dict(params)
    for node in nodes:
        with node._naming():
            for slot, name, index in _sources(node):
                own, lent = _read(params, node.name, slot), _read(params, name, index)
                shapes = [jax.tree.map(lambda w: w.shape, weights) for weights in (own, lent)]
                if shapes[0] != shapes[1]:
                    raise ValueError(
                        f"it needs weights of shape {shapes[0]}, but {name!r} has {shapes[1]}"
                    )
                kept[node.name] = _write(kept[node.name], slot, None)
    return kept


def fill_shared(
    nodes: Sequence[Node], params: dict[str, Any], lend: Callable[[Any, str, str], Any]
) -> dict[str, Any]:
    """Give every layer all its weights. `lend(weights, source, user)` hands them over."""
    full = dict(params)
    for node in nodes:
        with node._naming():
            for slot, name, index in _sources(node):
                own = full.get(node.name, {})
                if (own.get("w") if slot is None else own["w"][slot]) is not None:
                    raise ValueError(f"it uses the weights of {name!r}, but params holds its own")
                lent = lend(_read(full, name, index), name, node.name)
                full[node.name] = _write(own, slot, lent)
    return full


def _sources(node: Node) -> list[tuple[int | None, str, int | None]]:
    """Return (input, source, the source's input) for each loan. None stands for all of "w"."""
    if node.share is None:
        return []
    shares = node.share if isinstance(node.share, tuple) else (node.share,)
    if isinstance(node.share, tuple) and len(shares) != len(node.inputs):
        raise ValueError(f"share needs an entry for each of its {len(node.inputs)} inputs")
    sources = []
    for slot, source in enumerate(shares):
        if source is None:
            continue
        match = re.fullmatch(r"([^\[]+)(?:\[(\d+)\])?", source) if isinstance(source, str) else None
        if not match:
            raise ValueError(f"share takes a layer's name or 'name[input]', got {source!r}")
        index = None if match[2] is None else int(match[2])
        sources.append((slot if len(shares) > 1 else None, match[1], index))
    return sources


def _read(params: dict[str, Any], name: str, index: int | None) -> Any:
    own = params.get(name)
    if not isinstance(own, dict) or "w" not in own:
        raise ValueError(f"{name!r} has no weights 'w' to share")
    if index is None:
        return own["w"]
    weights = own["w"] if isinstance(own["w"], tuple | list) else (own["w"],)
    if index >= len(weights):
        raise ValueError(f"{name!r} has no input {index}; it has weights for {len(weights)}")
    return weights[index]


def _write(own: dict[str, Any], slot: int | None, weights: Any) -> dict[str, Any]:
    if slot is not None:
        weights = (*own["w"][:slot], weights, *own["w"][slot + 1 :])
    others = {key: value for key, value in own.items() if key != "w"}
    return others if weights is None else others | {"w": weights}
