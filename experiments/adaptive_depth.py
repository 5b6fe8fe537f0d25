"""A network that repeats one residual layer on each example until it is sure of the class."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure

from experiments import _study
from experiments._study import Row
from lpjax import data, layers

Params = dict[str, Any]

WIDTH = 24
OPENING, STEP, HEAD = layers.Dense(WIDTH, "tanh"), layers.DenseStep("tanh"), layers.Classifier(5)
DT = 0.25
TRAINING_CONFIDENCE = 0.99
CONFIDENCES = (0.5, 0.7, 0.9, 0.99)


class Settings(NamedTuple):
    max_depth: int
    steps: int


FULL = Settings(32, steps=3000)
QUICK = Settings(8, steps=300)


def classify(params: Params, x: Array, confidence: float | Array, max_depth: int) -> Any:
    """Return the logits of each example, its depth, and whether the bound stopped it."""

    def unsure(u: Array) -> Array:
        return jax.nn.softmax(HEAD.apply(params["head"], u)).max() < confidence

    def refine(u: Array) -> layers.WhileResult:
        step = partial(STEP.apply, dt=DT)
        return layers.bounded_while(unsure, step, params["step"], u[None], max_depth)

    u, depths, hit_bound = jax.vmap(refine)(OPENING.apply(params["opening"], x))
    return HEAD.apply(params["head"], u), depths, hit_bound


def train(settings: Settings) -> Params:
    """The loss is taken where each example leaves, so its gradient runs back through the loop."""
    schedule = optax.cosine_decay_schedule(1e-2, settings.steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))

    @jax.jit
    def start() -> tuple[Params, optax.OptState]:
        keys = jax.random.split(jax.random.key(0), 3)
        params = {
            "opening": OPENING.init(keys[0], (2,)),
            "step": STEP.init(keys[1], (WIDTH,)),
            "head": HEAD.init(keys[2], (WIDTH,)),
        }
        return params, optimizer.init(params)

    def loss(params: Params, inputs: Array, labels: Array) -> Array:
        logits, _, _ = classify(params, inputs, TRAINING_CONFIDENCE, settings.max_depth)
        return layers.sparse_cross_entropy(logits, labels).mean()

    @jax.jit
    def update(params: Params, state: optax.OptState, *batch: Array) -> tuple[Params, Any]:
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state)
        return optax.apply_updates(params, updates), state

    params, state = start()
    for batch in itertools.islice(data.batches(data.peaks().train, 100, 0), settings.steps):
        params, state = update(params, state, batch.inputs, batch.labels)
    return params


def measure(settings: Settings) -> Iterator[Row]:
    params, examples = train(settings), data.peaks().validation
    run = jax.jit(classify, static_argnames="max_depth")
    for confidence in CONFIDENCES:
        result = run(params, examples.inputs, confidence, settings.max_depth)
        logits, depths, hit_bound = map(np.asarray, result)
        correct = logits.argmax(axis=1) == examples.labels
        for depth in range(settings.max_depth + 1):
            left = depths == depth
            yield {
                "confidence": confidence,
                "depth": depth,
                "examples": int(left.sum()),
                "correct": int(correct[left].sum()),
                "hit_bound": int(hit_bound[left].sum()),
            }


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    for confidence, same in _study.groups(rows, "confidence").items():
        depths = np.array([row["depth"] for row in same for _ in range(row["examples"])])
        correct, hit_bound = map(sum, _study.columns(same, "correct", "hit_bound"))
        low, median, high = np.quantile(depths, [0.1, 0.5, 0.9], method="nearest")
        yield {
            "confidence": confidence,
            "accuracy": correct / len(depths),
            "mean_depth": depths.mean(),
            "10%": low,
            "median": median,
            "90%": high,
            "hit_bound": hit_bound / len(depths),
        }


def plot(rows: Sequence[Row]) -> Figure:
    figure, (left, right) = _study.panels(2)
    for confidence, same in _study.groups(rows, "confidence").items():
        left.step(*_study.columns(same, "depth", "examples"), where="mid", label=str(confidence))
    left.set(xlabel="depth", ylabel="validation examples")
    left.legend(title="confidence to leave", frameon=False)
    right.plot(*_study.columns(list(summarise(rows)), "mean_depth", "accuracy"), "o-")
    right.set(xlabel="mean depth", ylabel="validation accuracy")
    return figure


def main(argv: list[str] | None = None) -> None:
    options = _study.parser(__doc__).parse_args(argv)
    rows = list(measure(QUICK if options.quick else FULL))
    print("Validation accuracy and depths, by the confidence at which an example leaves:")
    _study.show(list(summarise(rows)))
    _study.report("adaptive_depth", rows, plot, options.out)


if __name__ == "__main__":
    main()
