"""What a misspelt or misplaced name may have meant."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question, led by a space, or nothing if no name is near. Names may be dotted keys."""
    keys = list(known)
    section, _, last = name.lower().rpartition(".")
    siblings = [key for key in keys if key.rpartition(".")[0] == section]
    near = _ending_like(last, siblings, 0.8) or _ending_like(last, keys, 0.8)
    near = near or _ending_like(last, siblings, 0.6)
    near = near or [key for key in keys if len(last) > 2 and last in key.rpartition(".")[2]]
    if len(near) > 1 and section:
        near = get_close_matches(name, near, 1, 0)
    return f" Did you mean {' or '.join(map(repr, near[:3]))}?" if near else ""


def unknown_choice(what: str, name: str, known: Collection[str]) -> ValueError:
    return ValueError(
        f"Unknown {what} {name!r}.{did_you_mean(name, known)} Choose from {', '.join(known)}."
    )


def _ending_like(last: str, keys: list[str], cutoff: float) -> list[str]:
    best = get_close_matches(last, [key.rpartition(".")[2] for key in keys], 1, cutoff)
    return [key for key in keys if key.rpartition(".")[2] in best]
