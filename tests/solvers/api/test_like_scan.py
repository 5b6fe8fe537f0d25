"""Programs that must give with `lpjax.scan` what they give with `lax.scan`."""

import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify, io_callback

import lpjax
from tests.solvers.problems import layer_mesh

WS = jnp.asarray(np.random.default_rng(0).normal(size=(37, 3, 3)))
U0 = jnp.ones(3)
SOLVERS = {
    "auto": lpjax.Auto(),
    "mgrit": lpjax.MGRIT(on_failure="ignore"),
    "chunks": lpjax.Chunks(4, on_failure="ignore"),
    "newton": lpjax.Newton(on_failure="ignore"),
    "devices": lpjax.MGRIT(mesh=layer_mesh(2), vectorize=True, on_failure="ignore"),
}
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def layer(u, w):
    return u + jnp.tanh(w @ u) / 16


def body(u, w):
    return layer(u, w), u.sum()


def clipped(limit):
    clip = jax.custom_vjp(lambda x: x)
    clip.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -limit, limit),))
    return clip


@program
def arguments(scan):
    count = lambda n, _: (n + 1, n)  # noqa: E731
    return (
        scan(body, U0, WS, reverse=True, unroll=3),
        scan(count, 0, length=9),
        scan(lambda _, w: (None, w.sum()), None, WS),
        scan(body, U0, WS[:0]),
        scan(count, 0, None, 0),
    )


@program
def weak_types(scan):
    results = (
        scan(lambda c, x: (c + x, c), 0, jnp.arange(9, dtype=jnp.float32)),
        scan(lambda c, _: (c + 1.0, 2), 0.0, length=9),
    )
    return results, [jax.typeof(x).weak_type for x in jax.tree.leaves(results)]


@program
def unread_values_with_infinite_slopes(scan):
    def logging(carry, w):
        u = carry[0]
        return (layer(u, w), jnp.linalg.norm(u)), jnp.sqrt(u @ u)

    return jax.grad(lambda u: scan(logging, (u, 0.0), WS)[0][0].sum())(0 * U0)


@program
def loop_and_callback_on_an_undifferentiated_leaf(scan):
    def clocked(carry, w):
        u, clock = carry
        clock = lax.while_loop(lambda t: t > 1, lambda t: t - 1, clock + 0.7)
        gain = jax.pure_callback(np.cos, jax.ShapeDtypeStruct((), clock.dtype), clock)
        return (layer(u, gain * w), clock), None

    return jax.grad(lambda ws: scan(clocked, (U0, 0.0), ws)[0][0].sum())(WS)


@program
def backward_rules_that_are_not_linear(scan):
    offset = jax.custom_vjp(lambda a: a)
    offset.defvjp(lambda a: (a, a), lambda a, g: (g + a / 10,))

    def loss(shared, gain, u0):
        def step(u, w):
            return layer(clipped(0.9)(u), offset(gain) * w + clipped(0.01)(shared)), None

        return scan(step, u0, WS)[0].sum()

    batched = lambda *args: jax.vmap(loss, (None, None, 0))(*args).sum()  # noqa: E731
    return jax.grad(loss, (0, 1, 2))(WS[0], 1.5, U0), jax.grad(batched, (0, 1))(WS[0], 1.5, WS[1])


@program
def loop_that_ends_only_on_true_states(scan):
    def root(a):
        return lax.while_loop(lambda r: abs(r * r - a) > 1e-12, lambda r: (r + a / r) / 2, 1.0)

    return scan(lambda u, rate: (u - rate * u + 1e-3 * root(u), None), 2.0, jnp.full(63, 0.6))


@program
def callback_that_takes_only_true_states(scan):
    def root(a):
        assert a > 0
        return np.sqrt(a)

    def step(u, rate):
        return u - rate * u + 1e-3 * jax.pure_callback(root, jax.typeof(rate), u), None

    return scan(step, 2.0, jnp.full(63, 0.6))


@program
def effects(scan):
    seen = []

    def logged(u, x):
        jax.debug.callback(lambda n: seen.append(int(n)), x[0], ordered=True)
        return layer(u, x[1]), None

    def asking(total, n):
        record = lambda n: seen.append(int(n)) or n  # noqa: E731
        return total + io_callback(record, jax.typeof(n), n, ordered=True), None

    gradient = jax.grad(lambda ws: scan(logged, U0, (jnp.arange(37), ws))[0].sum())(WS)
    total = jax.jit(lambda: scan(asking, 0, jnp.arange(37), reverse=True)[0])()
    jax.effects_barrier()
    return gradient, total, np.array(seen)


@program
def checks(scan):
    def checked(u, w):
        checkify.check(u[0] < 1.1, "too large")
        return body(u, w)

    error, results = checkify.checkify(lambda: scan(checked, U0, WS))()
    return error.get() is None, results


@program
def complex_states(scan):
    def loss(angles):
        return scan(lambda z, a: (z * jnp.exp(0.1j * a), z), U0 + 1j, angles)[1].real.sum()

    return jax.grad(loss)(jnp.linspace(0, 1, 32))


@program
def jacobians_and_hessians(scan):
    final = lambda u: scan(body, u, WS)[0]  # noqa: E731
    loss = lambda u: (final(u) ** 2).sum()  # noqa: E731
    return jax.jit(lambda u: (jax.jacfwd(final)(u), jax.hessian(loss)(u)))(U0)


@program
def linearised_and_transposed(scan):
    _, push = jax.linearize(lambda u: scan(body, u, WS), U0)
    linear = lambda u: scan(lambda u, w: (u + w @ u / 16, u), u, WS)  # noqa: E731
    return push(U0), jax.linear_transpose(linear, U0)(linear(U0))


@program
def in_a_derivative_rule(scan):
    @jax.custom_jvp
    def f(u):
        return scan(body, u, WS)[0]

    @f.defjvp
    def rule(primals, tangents):
        return scan(lambda c, w: (jax.jvp(lambda u: layer(u, w), c[:1], c[1:]), None),
                    (*primals, *tangents), WS)[0]  # fmt: skip

    return jax.grad(lambda u: f(u).sum())(U0)


@program
def nested(scan):
    def outer(u, ws):
        return lpjax.scan(body, u, ws) if scan is not lax.scan else lax.scan(body, u, ws)

    stack = WS[:36].reshape(12, 3, 3, 3)
    return jax.value_and_grad(lambda ws: scan(outer, U0, ws)[1].sum())(stack)


@program
def untouched_leaf_under_vmap(scan):
    def run(u):
        return scan(lambda c, _: ((layer(*c), c[1]), None), (u, WS[0]), length=20)[0]

    return jax.vmap(run, out_axes=(0, None))(WS[1])


@program
def weights_in_the_carry(scan):
    def loss(w):
        (u, w), _ = scan(lambda c, _: ((layer(*c), c[1]), None), (U0, w), length=20)
        return u.sum() + (w**2).sum()

    return jax.grad(loss)(WS[0])


@program
def checkpoint_with_a_policy(scan):
    policy = jax.checkpoint_policies.save_only_these_names("drive")

    @functools.partial(jax.checkpoint, policy=policy)
    def named(u, w):
        return u + jnp.tanh(checkpoint_name(w @ u, "drive")) / 16, None

    return jax.grad(lambda ws: scan(named, U0, ws)[0].sum())(WS)


@program
def debugging_switches(scan):
    gradient = jax.grad(lambda ws: scan(body, U0, ws)[0].sum())
    with jax.debug_nans(True):
        checked = gradient(WS)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        checked += gradient(WS[:29]).sum()
    with jax.disable_jit():
        return checked, scan(body, U0, WS[:3])


@functools.cache
def with_lax_scan(run):
    return run(lax.scan)


def every_pair():
    """One device is a mesh of one, so in CI the two MGRITs take turns."""
    for run, resting in zip(PROGRAMS, itertools.cycle(["devices", "mgrit"])):
        for solver in SOLVERS:
            yield pytest.param(run, solver, marks=[pytest.mark.exhaustive] * (solver == resting))


@pytest.mark.parametrize(("run", "solver"), [*every_pair()])
def test_same_results(run, solver):
    actual = run(functools.partial(lpjax.scan, solver=SOLVERS[solver]))
    actual, expected = jax.tree.map(np.asarray, (actual, with_lax_scan(run)))
    chex.assert_tree_all_finite(expected)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "mgrit", "chunks", "newton"])
def test_export_with_a_symbolic_batch(solver):
    def gradient(scan):
        step = lambda u, w: (u + jnp.tanh(u @ w) / 16, None)  # noqa: E731
        return jax.jit(jax.grad(lambda u: scan(step, u, WS)[0].sum()))

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), jnp.float64)
    exported = jax.export.export(gradient(functools.partial(lpjax.scan, solver=SOLVERS[solver])))
    batch = WS[:5, 0]
    chex.assert_trees_all_close(exported(shape).call(batch), gradient(lax.scan)(batch), rtol=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_second_eager_call_compiles_nothing(solver):
    def calls(gain):
        def loss(ws):
            step = lambda u, w: body(u, gain * w)  # noqa: E731
            return lpjax.scan(step, U0, ws, solver=SOLVERS[solver])[0].sum()

        solution = lpjax.solve(lambda w, u, dt: layer(u, w), WS, U0, solver=SOLVERS[solver])
        return loss(WS), jax.grad(loss)(WS), solution.final

    def note(name, *_, **__):
        events.append(name)

    events, gains = [], jnp.array([1.0, 2.0])
    first, second = gains
    before = calls(first)
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        after = calls(second)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert events and not [name for name in events if "backend_compile" in name]
    assert after[0] != before[0]


@pytest.mark.parametrize(
    "call",
    [
        (body, U0, (WS, WS[:5])),
        (body, U0, WS, 5),
        (body, U0),
        (layer, U0, WS),
        (lambda u, w: (u[:2], None), U0, WS),
        (lambda u, w: (u.astype(jnp.float32), None), U0, WS),
        (body, U0, 1.0),
        (body, U0, WS, None, False, -1),
    ],
)
def test_misuse_gets_the_error_of_lax_scan(call):
    with pytest.raises((TypeError, ValueError, IndexError)) as expected:
        lax.scan(*call)
    with pytest.raises(expected.type) as actual:
        lpjax.scan(*call, solver=lpjax.MGRIT())
    assert str(actual.value)[:40] == str(expected.value)[:40]


def test_an_offload_policy_is_kept():
    policy = jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host")
    step = jax.checkpoint(lambda u, w: (layer(u, w), None), policy=policy)
    program = jax.make_jaxpr(jax.grad(lambda ws: lpjax.scan(step, U0, ws)[0].sum()))(WS)
    assert "f64<host>[37,3]" in str(program)


def checkpointed(scan, ws, u):
    step = jax.checkpoint(lambda u, w: (u + jnp.tanh(u @ w[0]) @ w[0].T / 64, None))
    return scan(step, u, (ws,))[0].sum()


def carried(scan, ws, u):
    step = lambda c, _: ((c[0] + jnp.tanh(c[0] @ c[1]) @ c[1].T / 64, c[1]), None)  # noqa: E731
    return scan(step, (u[:1], ws[0]), length=64)[0][0].sum()


@pytest.mark.parametrize("loss", [checkpointed, carried])
def test_the_default_needs_no_more_memory(loss):
    def temporaries(scan):
        gradient = jax.jit(jax.grad(functools.partial(loss, scan)))
        compiled = gradient.lower(jnp.ones((64, 32, 256)), jnp.ones((128, 32))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporaries(lpjax.scan) <= 1.1 * temporaries(lax.scan)


def test_the_body_is_traced_once():
    traces = []

    def counted(u, w):
        traces.append(1)
        return body(u, w)

    jax.make_jaxpr(jax.grad(lambda ws: lpjax.scan(counted, U0, ws, solver=lpjax.MGRIT())[0].sum()))(
        WS
    )
    assert len(traces) == 1
