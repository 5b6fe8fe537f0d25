"""GPT-2 once more, in NumPy, one sequence, head and position at a time."""

import jax
import numpy as np

from lpjax.models._transformer import weight_shapes


def random_weights(model, seed=0):
    """Large enough for every part to matter, with no zero biases or unit gains."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape), weight_shapes(model))


def _norm(p, x, epsilon):
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return unit * p["scale"] + p["shift"]


def _affine(p, x):
    return x @ p["w"] + p["b"]


def _block(p, x, heads, epsilon):
    q, k, v = np.split(_affine(p["qkv"], _norm(p["attention_norm"], x, epsilon)), 3, axis=1)
    mixed = np.zeros_like(x)
    for head in np.split(np.arange(x.shape[1]), heads):
        for t in range(len(x)):
            weights = np.exp(k[: t + 1, head] @ q[t, head] / np.sqrt(len(head)))
            mixed[t, head] = weights @ v[: t + 1, head] / weights.sum()
    x = x + _affine(p["attention_out"], mixed)
    h = _affine(p["mlp_in"], _norm(p["mlp_norm"], x, epsilon))
    gelu = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
    return x + _affine(p["mlp_out"], gelu)


def logits(model, params, tokens):
    dt = 1 if model.t_final is None else model.t_final / model.depth

    def of_sequence(row):
        x = params["embedding"]["w"][row] + params["positions"]["w"][: len(row)]
        for n in range(model.depth):
            p = jax.tree.map(lambda leaf, n=n: leaf[n], params["layers"])
            x = x + dt * (_block(p, x, model.heads, model.epsilon) - x)
        head = params["embedding" if model.tied else "head"]["w"]
        return _norm(params["norm"], x, model.epsilon) @ head.T

    return np.stack([of_sequence(row) for row in tokens])
