"""A bidirectional LSTM tags padded sequences, with its own loss, early stopping and a reload.

Each token is tagged with whether a marker comes before it, after it, both or neither, which no
single direction can tell. Run it as `python examples/tagger.py runs/tagger`.
"""

import sys

import flax.linen as nn
import jax
import numpy as np
import optax

import lpjax
import lpjax.flax
from lpjax import training

WORDS, MARKER, LONGEST = 12, 1, 16


def sentences(count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The inputs, a tag for every token, and the mask of the tokens that are not padding."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(4, LONGEST + 1, count)
    mask = np.arange(LONGEST) < lengths[:, None]
    tokens = rng.integers(1, WORDS, mask.shape) * mask
    seen = (tokens == MARKER).cumsum(axis=1)
    tags = (seen > 0) + 2 * (seen < seen[:, -1:])
    return {"tokens": tokens, "lengths": lengths}, tags, mask


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array, lengths: jax.Array, train: bool) -> jax.Array:
        x = nn.Dropout(0.1, deterministic=not train)(nn.Embed(WORDS, 8)(tokens))
        forward, backward = (lpjax.flax.RNN(nn.OptimizedLSTMCell(8)) for _ in range(2))
        return nn.Dense(4)(nn.Bidirectional(forward, backward)(x, seq_lengths=lengths))


def smoothed_loss(logits: jax.Array, tags: jax.Array, mask: jax.Array) -> jax.Array:
    targets = optax.smooth_labels(jax.nn.one_hot(tags, 4), 0.05)
    return optax.softmax_cross_entropy(logits, targets).mean(where=mask)


def all_right(logits: jax.Array, tags: jax.Array, mask: jax.Array) -> jax.Array:
    """The share of the sentences without a wrong tag."""
    return (logits.argmax(axis=-1) == tags).all(axis=1, where=mask).mean()


def main(folder: str) -> tuple[list[training.Record], float]:
    _, history = training.train(
        Tagger(),
        sentences(512, seed=0),
        optax.adam(0.03),
        steps=2000,
        batch_size=32,
        loss=smoothed_loss,
        metrics={"sentences": all_right},
        validation=sentences(128, seed=1),
        validate_every=20,
        callbacks=[training.EarlyStopping(patience=3, min_delta=0.01), training.KeepBest()],
        run=training.Run(folder, resume=True),
    )

    tagger = lpjax.load_model(folder, Tagger())
    inputs, tags, mask = sentences(128, seed=2)
    accuracy = float((tagger(inputs).argmax(axis=-1) == tags)[mask].mean())
    print(f"Stopped after {len(history)} steps; {accuracy:.1%} of unseen tokens are tagged right.")
    return history, accuracy


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/tagger")
