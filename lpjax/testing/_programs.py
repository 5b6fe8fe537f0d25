"""Small generated programs that hold one scan."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies
from jax import Array

Scan = Callable[..., tuple[Any, Any]]
DEEPEST = 48
BATCH = 4

_ACTIVATIONS = {"tanh": jnp.tanh, "sin": jnp.sin, "softplus": jax.nn.softplus}
# Further leaves of the carry: each one's start, and its next value given the state.
_EXTRAS: dict[str, tuple[Callable[[], Any], Callable[[Any, Array], Any]]] = {
    "counter": (lambda: 0, lambda n, u: n + 1),
    "flag": (lambda: True, lambda flag, u: ~flag),
    "key": (lambda: jax.random.key(0), lambda key, u: jax.random.split(key)[0]),
    "total": (lambda: 0.0, lambda total, u: total + jnp.mean(u**2)),
    "phase": (lambda: jnp.ones((), complex), lambda z, u: z * jnp.exp(0.05j * u.mean())),
    "untouched": (lambda: jnp.arange(1.0, 3), lambda x, u: x),
}


@dataclasses.dataclass(frozen=True)
class Program:
    """A residual network, or with `forgets` a recurrence whose start soon ceases to matter."""

    depth: int
    width: int = 3
    activation: str = "tanh"
    extras: tuple[str, ...] = ()
    has_xs: bool = True
    has_ys: bool = True
    reverse: bool = False
    forgets: bool = False
    seed: int = 0

    def arguments(self) -> tuple[dict[str, Array], Array]:
        """The weights, and a batch of first states."""
        normal, width = np.random.default_rng(self.seed).normal, self.width
        weights = {
            "shared": normal(size=(width, width)) / width,
            "own": normal(size=(self.depth, width, width)) / width,
            "bias": normal(size=(self.depth, width)),
        }
        return jax.tree.map(jnp.asarray, (weights, normal(size=(BATCH, width))))

    def run(self, scan: Scan, weights: dict[str, Array], u0: Array) -> Any:
        """The results of `scan`, with any key as its data."""

        def body(carry: Any, x: Any) -> Any:
            u, extras = carry["state"][0], carry["extras"]
            own, bias = x or (0.0, 0.5)
            drive = u @ (weights["shared"] + own) + bias + _influence(extras)
            push = _ACTIVATIONS[self.activation](drive)
            u = (u + push) / 3 if self.forgets else u + 2 * push / max(self.depth, 8)
            extras = {name: _EXTRAS[name][1](value, u) for name, value in extras.items()}
            return {"state": [u, None], "extras": extras}, (u, push**2) if self.has_ys else None

        init = {"state": [u0, None], "extras": {name: _EXTRAS[name][0]() for name in self.extras}}
        if varying := tuple(jax.typeof(u0).manual_axis_type.varying):
            init["extras"] = jax.lax.pcast(init["extras"], varying, to="varying")
        xs = (weights["own"], weights["bias"]) if self.has_xs else None
        carry, ys = scan(body, init, xs, length=self.depth, reverse=self.reverse)
        if "key" in self.extras:
            carry["extras"]["key"] = jax.random.key_data(carry["extras"]["key"])
        return carry, ys


def _influence(extras: dict[str, Any]) -> Any:
    """What the other leaves add to a step, so that a wrong one shows in the state too."""
    terms = [
        jnp.cos(jnp.real(jax.random.key_data(x) if name == "key" else x) * 1.0).sum()
        for name, x in extras.items()
    ]
    return sum(terms) / 8


def score(tree: Any) -> Array:
    """A loss that weighs every element differently, and has curvature."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    terms = (jnp.sin(x.real + x.imag).ravel() @ jnp.cos(jnp.arange(x.size)) for x in floats)
    return sum(terms, jnp.zeros(()))


programs = strategies.builds(
    Program,
    depth=strategies.sampled_from((37, DEEPEST, 0, 1, 2, 5, 12, 16, 23, 31)),
    width=strategies.sampled_from((3, 1, 5)),
    activation=strategies.sampled_from(sorted(_ACTIVATIONS)),
    extras=strategies.lists(strategies.sampled_from(sorted(_EXTRAS)), unique=True).map(tuple),
    has_xs=strategies.sampled_from((True, False)),
    has_ys=strategies.sampled_from((True, False)),
    reverse=strategies.booleans(),
    forgets=strategies.booleans(),
    seed=strategies.integers(0, 99),
)
EVERYTHING = Program(23, extras=tuple(_EXTRAS), reverse=True)
