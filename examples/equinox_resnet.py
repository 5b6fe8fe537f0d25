"""An Equinox ResNet of 128 layers learns two spirals from an endless stream, by MGRIT.

The model names no solver, so it takes the run's. Run it as
`python examples/equinox_resnet.py runs/spirals`.
"""

import itertools
import sys
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import lpjax
from lpjax import training


def spirals(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    radius, arm = rng.uniform(0.2, 1, count), rng.integers(2, size=count)
    angle = 5 * radius + np.pi * arm + rng.normal(0, 0.15, count)
    return 2 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), arm


def stream(start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The batches from number `start` on, so that a resumed run goes on where it was."""
    return (spirals(32, seed=100 + number) for number in itertools.count(start))


class ResNet(eqx.Module):
    opening: eqx.nn.Linear
    blocks: eqx.nn.Linear  # One module, whose arrays have the layers on axis 0.
    head: eqx.nn.Linear

    def __init__(self, width: int, depth: int, key: jax.Array) -> None:
        first, middle, last = jax.random.split(key, 3)
        self.opening = eqx.nn.Linear(2, width, key=first)
        make_blocks = eqx.filter_vmap(lambda key: eqx.nn.Linear(width, width, key=key))
        self.blocks = make_blocks(jax.random.split(middle, depth))
        self.head = eqx.nn.Linear(width, 2, key=last)

    def __call__(self, point: jax.Array) -> jax.Array:
        def step(block: eqx.nn.Linear, u: jax.Array, dt: jax.Array) -> jax.Array:
            return u + dt * jnp.tanh(block(u))

        return self.head(lpjax.solve(step, self.blocks, self.opening(point), t_final=3.0).final)


def main(folder: str) -> tuple[list[training.Record], float]:
    model = ResNet(width=8, depth=128, key=jax.random.key(0))
    params, history = training.train(
        model,
        stream,
        optax.adam(0.03),
        steps=150,
        solver=lpjax.MGRIT(factor=8, levels=2, rtol=1e-3),
        validation=spirals(256, seed=0),
        run=training.Run(folder, resume=True),
    )

    points, arms = spirals(256, seed=1)
    outputs = jax.vmap(eqx.combine(params, model))(points)
    accuracy = float((outputs.argmax(axis=1) == arms).mean())
    cycles = np.mean([record.forward_cycles for record in history])
    print(f"{accuracy:.1%} of unseen points are right, after {cycles:.1f} cycles in each solve.")
    lpjax.load_model(folder, model).export(f"{folder}/model.jax", points)
    return history, accuracy


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/spirals")
