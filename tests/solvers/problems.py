"""Small problems, and the plain loops that the solvers are checked against."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

import lpjax

T_FINAL = 2.0


def tanh_step(p, u, dt):
    return u + dt * jnp.tanh(u @ p["w"] + p["b"])


def network(depth, seed=0, width=4, batch=3, dtype=jnp.float64):
    """Independent random weights for each layer, and an input."""
    rng = np.random.default_rng(seed)
    params = {
        "w": rng.normal(size=(depth, width, width)) / np.sqrt(width),
        "b": rng.normal(size=(depth, width)),
    }
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), (params, rng.normal(size=(batch, width))))


def layer_mesh(devices):
    return Mesh(np.array(jax.devices()[:devices]), ("layers",))


def plain_states(step, params, u0, t_final=T_FINAL):
    """Every state, `u0` first, by `lax.scan`."""
    dt = 1.0 if t_final is None else t_final / len(jax.tree.leaves(params)[0])
    _, states = lax.scan(lambda u, p: (step(p, u, dt),) * 2, u0, params)
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), u0, states)


def plain_final(step, params, u0, t_final=T_FINAL):
    dt = 1.0 if t_final is None else t_final / len(jax.tree.leaves(params)[0])
    return lax.scan(lambda u, p: (step(p, u, dt), None), u0, params)[0]


def solved_final(solver, adjoint=None):
    """A stand-in for `plain_final`."""

    def final(step, params, u0, t_final=T_FINAL):
        return lpjax.solve(step, params, u0, t_final=t_final, solver=solver, adjoint=adjoint).final

    return final


def score(tree):
    """A loss that weighs every element differently."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return sum((x * jnp.cos(jnp.arange(x.size)).reshape(x.shape)).sum() for x in floats)


def gradient(final, step, params, u0, t_final=T_FINAL):
    """The loss, and its gradients for `params` and `u0`."""
    loss = lambda params, u0: score(final(step, params, u0, t_final))  # noqa: E731
    return jax.jit(jax.value_and_grad(loss, (0, 1)))(params, u0)


def relative_error(actual, expected):
    """The worst leaf's largest error, relative to that leaf's largest entry."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    errors = []
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        a, e = np.asarray(a).astype(complex), np.asarray(e).astype(complex)
        errors.append(np.abs(a - e).max() / max(np.abs(e).max(), 1e-300))
    return np.max(errors)


def assert_close(actual, expected, tolerance=1e-10):
    assert relative_error(actual, expected) <= tolerance


def cycles(count, **options):
    """Exactly `count` cycles, with no fallback to hide behind."""
    return lpjax.MGRIT(max_iterations=count, rtol=0, on_failure="ignore", **options)
