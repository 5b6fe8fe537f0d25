"""Long scans with shared weights, as people write them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lpjax.benchmark import _series
from lpjax.benchmark._networks import Params, trained_by_adam

Scan = Callable[..., tuple[Any, Any]]
_SYMBOLS = 64
_TRAINING_WINDOWS = 2048


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """A step reads one value of a series, and is scored on it or on the next.

    Attributes:
        read: `(params, value)`, the work on an input that needs no state.
        update: `(params, state, what was read)` gives the next state and a prediction.
        score: `(params, prediction, value, next value)` gives the step's loss.
    """

    title: str
    series: Callable[[], _series.Series]
    fresh_weights: Callable[[], Params]
    start: Callable[[], Any]
    read: Callable[[Params, Array], Any]
    update: Callable[[Params, Any, Any], tuple[Any, Any]]
    score: Callable[[Params, Any, Array, Array], Array]
    steps: int = 32768
    training_steps: int = 500

    def loss(self, scan: Scan, params: Params, values: Array) -> Array:
        """The mean loss, with all the work in the body."""

        def body(state: Any, pair: tuple[Array, Array]) -> tuple[Any, Array]:
            state, prediction = self.update(params, state, self.read(params, pair[0]))
            return state, self.score(params, prediction, *pair)

        return scan(body, self.start(), (values[:-1], values[1:]))[1].mean()

    def hand_split_loss(self, scan: Scan, params: Params, values: Array) -> Array:
        """The same, with `read` before the loop and `score` after it."""
        inputs = jax.vmap(functools.partial(self.read, params))(values[:-1])
        _, predictions = scan(functools.partial(self.update, params), self.start(), inputs)
        scores = jax.vmap(functools.partial(self.score, params))
        return scores(predictions, values[:-1], values[1:]).mean()

    def trained_weights(self, series: _series.Series) -> Params:
        """After Adam on batches of 16 windows of 128 steps."""
        windows = jnp.asarray(series.windows(_TRAINING_WINDOWS, 129))

        def batch_loss(params: Params, step: Array) -> Array:
            batch = jax.random.choice(jax.random.key(step), windows, (16,))
            return jax.vmap(functools.partial(self.loss, lax.scan, params))(batch).mean()

        return trained_by_adam(batch_loss, self.fresh_weights(), self.training_steps, 1e-2)


def _drawn(**shapes: tuple[int, ...]) -> Params:
    normal = np.random.default_rng(0).normal
    return {
        name: jnp.asarray(normal(size=shape) / np.sqrt(shape[0]), jnp.float32)
        for name, shape in shapes.items()
    }


def _zeros(*shape: int) -> Array:
    return jnp.zeros(shape, jnp.float32)


def _character_model(
    title: str, width: int, gates: int, start: Callable[[], Any], update: Callable[..., Any]
) -> Recurrence:
    def weights() -> Params:
        size = gates * width
        shapes = {"input": (width, size), "hidden": (width, size), "head": (width, _SYMBOLS)}
        biases = {"bias": _zeros(size), "head_bias": _zeros(_SYMBOLS)}
        return _drawn(embedding=(_SYMBOLS, width), **shapes) | biases

    def read(p: Params, token: Array) -> Array:
        return p["embedding"][token] @ p["input"] + p["bias"]

    def score(p: Params, h: Array, _: Array, following: Array) -> Array:
        return -jax.nn.log_softmax(h @ p["head"] + p["head_bias"])[following]

    title = f"a character {title} of width {width}"
    return Recurrence(title, _series.characters, weights, start, read, update, score)


def gru(width: int) -> Recurrence:
    def update(p: Params, h: Array, drive: Array) -> tuple[Array, Array]:
        (a, b, c), (d, e, f) = jnp.split(drive, 3), jnp.split(h @ p["hidden"], 3)
        reset, keep = jax.nn.sigmoid(a + d), jax.nn.sigmoid(b + e)
        h = keep * h + (1 - keep) * jnp.tanh(c + reset * f)
        return h, h

    return _character_model("GRU", width, 3, lambda: _zeros(width), update)


def lstm(width: int) -> Recurrence:
    def update(p: Params, state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        enter, keep, new, show = jnp.split(drive + state[0] @ p["hidden"], 4)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
        h = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (h, cell), h

    return _character_model("LSTM", width, 4, lambda: (_zeros(width), _zeros(width)), update)


def kalman(size: int = 4) -> Recurrence:
    def weights() -> Params:
        drawn = _drawn(motion=(size, size), view=(1, size))
        motion = 0.8 * jnp.eye(size, dtype=jnp.float32) + drawn["motion"] / 10
        return drawn | {"motion": motion, "drift": _zeros(size) - 2, "noise": _zeros(1) - 2}

    def update(p: Params, state: tuple[Array, Array], seen: Array) -> tuple[Any, Any]:
        motion, view = p["motion"], p["view"]
        mean = motion @ state[0]
        spread = motion @ state[1] @ motion.T + jnp.diag(jnp.exp(p["drift"]))
        surprise = seen - view @ mean
        variance = view @ spread @ view.T + jnp.diag(jnp.exp(p["noise"]))
        gain = jnp.linalg.solve(variance, view @ spread).T
        return (mean + gain @ surprise, spread - gain @ variance @ gain.T), (surprise, variance)

    def score(p: Params, prediction: tuple[Array, Array], *_: Array) -> Array:
        surprise, variance = prediction
        misfit = surprise @ jnp.linalg.solve(variance, surprise)
        return (misfit + jnp.linalg.slogdet(2 * jnp.pi * variance)[1]) / 2

    def start() -> tuple[Array, Array]:
        return _zeros(size), jnp.eye(size, dtype=jnp.float32)

    title, series = f"a Kalman filter with {size} states", _series.electrocardiogram
    return Recurrence(title, series, weights, start, lambda _, x: x[None], update, score, 32768, 50)


def hmm(size: int = 4) -> Recurrence:
    def weights() -> Params:
        drawn = _drawn(moves=(size, size), emissions=(size, 4))
        return drawn | {"moves": drawn["moves"] + 2 * jnp.eye(size, dtype=jnp.float32)}

    def read(p: Params, base: Array) -> Array:
        return jax.nn.log_softmax(p["emissions"])[:, base]

    def update(p: Params, belief: Array, emitted: Array) -> tuple[Array, Array]:
        joint = jax.nn.logsumexp(belief[:, None] + jax.nn.log_softmax(p["moves"]), 0) + emitted
        evidence = jax.nn.logsumexp(joint)
        return joint - evidence, evidence

    def start() -> Array:
        return jax.nn.log_softmax(_zeros(size))

    title = f"a hidden Markov model with {size} states"
    return Recurrence(title, _series.genome, weights, start, read, update, lambda _, x, *__: -x)


def garch() -> Recurrence:
    def weights() -> Params:
        return {"logs": jnp.log(jnp.array([0.02, 0.08, 0.9], jnp.float32))}

    def update(p: Params, variance: Array, square: Array) -> tuple[Array, Array]:
        base, shock, persistence = jnp.exp(p["logs"])
        return base + shock * square + persistence * variance, variance

    def score(p: Params, variance: Array, change: Array, _: Array) -> Array:
        return (jnp.log(variance) + change**2 / variance) / 2

    parts = lambda: _zeros() + 1, lambda _, x: x**2, update, score
    return Recurrence("GARCH(1,1)", _series.returns, weights, *parts, 16384, 0)


def rotation() -> Recurrence:
    def update(p: Params, point: Array, push: Array) -> tuple[Array, Array]:
        cos, sin = jnp.cos(p["angle"][0]), jnp.sin(p["angle"][0])
        point = jnp.array([[cos, -sin], [sin, cos]]) @ point + push
        return point, point

    def score(p: Params, point: Array, _: Array, following: Array) -> Array:
        return (point @ p["view"] - following) ** 2

    return Recurrence(
        "a driven rotation, which never forgets",
        _series.electrocardiogram,
        lambda: _drawn(push=(2,), view=(2,)) | {"angle": _zeros(1) + 1},
        lambda: _zeros(2),
        lambda p, x: p["push"] * x,
        update,
        score,
        training_steps=0,
    )


RECURRENCES = {
    "kalman": kalman(),
    "gru8": gru(8),
    "gru32": gru(32),
    "gru128": gru(128),
    "lstm64": lstm(64),
    "hmm": hmm(),
    "garch": garch(),
    "rotation": rotation(),
}
