import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import lpjax
from lpjax.layers import bounded_while
from tests.layers.derivatives import hessian_product, hessian_products

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(3, 3)), RNG.normal(size=3)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10, 1e-12), actual, expected)


def masked_scan(cond, body, params, carry, max_steps):
    """The plain form, which is right as long as the body stays finite."""

    def trip(carry, _):
        go = cond(carry)
        return jax.tree.map(lambda a, b: jnp.where(go, a, b), body(params, carry), carry), go

    carry, went = lax.scan(trip, carry, length=max_steps)
    return carry, went.sum(), cond(carry)


def counted(loop, w, x, h, trips, bound):
    def body(w, carry):
        key, draw = jax.random.split(carry["key"])
        u = carry["u"] + h * jnp.sin(carry["u"] @ w + jax.random.uniform(draw, (3,)))
        return {"u": u, "key": key, "n": carry["n"] + 1}

    first = {"u": x, "key": jax.random.key(0), "n": 0}
    carry, *rest = loop(lambda carry: carry["n"] < trips, body, w, first, bound)
    return jnp.sum(carry["u"] ** 2), rest


def test_value_and_gradients_match_a_scan_on_both_sides_of_every_checkpoint():
    def gradient(loop):
        function = jax.value_and_grad(lambda *a: counted(loop, *a, 300), (0, 1, 2), has_aux=True)
        return jax.jit(function)

    ours, plain = gradient(bounded_while), gradient(masked_scan)
    for trips in (0, 1, 2, 15, 16, 17, 32, 33, 255, 256, 257, 273, 300, 301):
        result = ours(W, X, 0.01, trips)
        assert_close(result, plain(W, X, 0.01, trips))
        assert result[0][1] == [min(trips, 300), trips > 300]


def assert_other_derivatives_agree(loss, *args):
    """`loss` takes the loop and then `args`."""
    direction = tuple(jnp.asarray(RNG.normal(size=np.shape(x))) for x in args)
    ours, plain = (lambda args, f=f: loss(f, *args) for f in (bounded_while, masked_scan))

    @jax.jit
    def both(args):
        found = hessian_products(ours, args, direction)
        expected = dict.fromkeys(found, hessian_product(plain, args, direction))
        found["forward"], expected["forward"] = (jax.jacfwd(f)(args) for f in (ours, plain))
        return found, expected

    assert_close(*both(args))


@pytest.mark.parametrize("trips", [0, 18])
def test_forward_mode_and_second_derivatives_match_a_scan(trips):
    assert_other_derivatives_agree(lambda *a: counted(*a, trips, 20)[0], W, X, 0.1)


def test_second_derivatives_inside_a_scan():
    def loss(loop, ws, x):
        return lax.scan(lambda h, w: (counted(loop, w, x, h, 2, 3)[0] / 9, None), 0.1, ws)[0]

    assert_other_derivatives_agree(loss, np.stack([W, W.T]), X)


def test_second_derivatives_where_devices_and_members_take_different_numbers_of_trips():
    mesh = Mesh(np.array(jax.devices()[:2]), ("data",))

    def loss(loop, w, h, xs):
        total = jax.vmap(lambda *a: counted(loop, *a, 4)[0], (None, 0, None, 0))
        if loop is bounded_while:
            specs = P(), P("data"), P(), P("data")
            total = jax.shard_map(total, mesh=mesh, in_specs=specs, out_specs=P("data"))
        return total(w, xs, h, np.array([0, 2, 5, 3])).sum()

    assert_other_derivatives_agree(loss, W, 0.1, RNG.normal(size=(4, 3)))


def test_a_leaf_that_the_members_of_a_vmap_share_is_counted_once():
    def loss(loop, dt, xs):
        def one(x):
            def body(dt, carry):
                return jnp.sin(carry[0] + carry[1]), carry[1] * dt + dt

            return loop(lambda carry: True, body, dt, (x, dt), 3)[0]

        us, clock = jax.jit(jax.vmap(one, out_axes=(0, None)))(xs)
        return us.sum() * clock

    assert_other_derivatives_agree(loss, 0.3, X)


def test_the_whole_carry_is_replaced_at_once():
    def swap(bound):
        return bounded_while(lambda c: True, lambda _, c: c[::-1], None, (1.0, 2.0), bound)

    assert jax.jit(lambda: (swap(3), swap(0)))() == (((2, 1), 3, True), ((1, 2), 0, True))


def test_members_of_a_vmap_that_have_finished_add_nothing_though_the_body_gives_nan():
    starts = np.array([-1.0, 0.5, 2.0, 30.0])  # Each ends below 0, where the root is NaN.

    def unrolled(a, x, trips):
        for _ in range(trips):
            x = a * jnp.sqrt(x) - 1.0
        return x

    def total(a, starts):
        def one(x):
            return bounded_while(lambda x: x > 0, lambda a, x: a * jnp.sqrt(x) - 1.0, a, x, 8)

        result = jax.vmap(one)(starts)
        return result.carry.sum(), result.steps

    grads, steps = jax.jit(jax.grad(total, (0, 1), has_aux=True))(0.9, starts)
    assert steps.tolist() == [0, 1, 2, 3]
    plain = jax.grad(lambda a, xs: sum(map(unrolled, [a] * 4, xs, [0, 1, 2, 3])), (0, 1))
    assert_close(grads, jax.jit(plain)(0.9, starts))


def test_nested_loops_under_two_vmaps():
    def total(loop, w, xs):
        def outer(w, u):
            inner = loop(lambda v: v @ v > 0.5, lambda s, v: s * jnp.tanh(v @ w), 0.4, u, 5)
            return 1.5 * u + inner[0]

        result = jax.vmap(jax.vmap(lambda x: loop(lambda u: u @ u < 40, outer, w, x, 6)))(xs)
        return jnp.sin(result[0]).sum(), result[1]

    xs = RNG.normal(size=(2, 3, 3))
    gradient = jax.jit(jax.grad(total, (1, 2), has_aux=True), static_argnums=0)
    result = gradient(bounded_while, W, xs)
    assert_close(result, gradient(masked_scan, W, xs))
    assert len(np.unique(result[1])) > 1


def decay(w, x, trips, bound, visit=lambda: None):
    def body(w, carry):
        visit()
        return jnp.tanh(w * carry[0]), carry[1] + 1

    return bounded_while(lambda c: c[1] < trips, body, w, (x, 0), bound).carry[0].sum()


def test_memory_is_logarithmic_in_the_bound_and_the_program_does_not_grow():
    x = np.ones(4096)
    gradient = jax.jit(jax.grad(decay), static_argnums=3)
    small, large = (gradient.lower(1.0, x, 5, bound) for bound in (2**8, 2**16))
    assert small.as_text().count("\n") == large.as_text().count("\n")
    small, large = (f.compile().memory_analysis().temp_size_in_bytes for f in (small, large))
    assert 16 * x.nbytes < small < large < min(2 * small, 80 * x.nbytes)


def test_work_follows_the_trips_and_not_the_bound():
    visits = []

    def visit():
        jax.debug.callback(lambda: visits.append(1))

    gradient = jax.jit(jax.grad(lambda w, trips: decay(w, X, trips, 10**9, visit)))
    for trips, most in [(0, 0), (5, 3 * 5), (100, 4 * 100)]:
        visits.clear()
        gradient(1.0, trips).block_until_ready()
        jax.effects_barrier()
        assert trips <= len(visits) <= most


def test_devices_may_take_different_numbers_of_trips():
    mesh = Mesh(np.array(jax.devices()[:2]), ("data",))

    def total(w, h, xs, trips, sharded):
        def one(w, h, x, n):
            return counted(bounded_while if sharded else masked_scan, w, x[0], h, n[0], 8)[0][None]

        specs = {"in_specs": (P(), P(), P("data"), P("data")), "out_specs": P("data")}
        if sharded:
            return jax.shard_map(one, mesh=mesh, **specs)(w, h, xs, trips).sum()
        return jax.vmap(one, (None, None, 0, 0))(w, h, xs[:, None], trips[:, None]).sum()

    gradient = jax.jit(jax.grad(total, (0, 1, 2)), static_argnums=4)
    arguments = W, 0.1, np.stack([X, -X]), np.array([2, 7])
    assert_close(gradient(*arguments, True), gradient(*arguments, False))


@pytest.mark.parametrize("devices", [1, 2])
def test_as_part_of_a_step_of_a_solve(devices):
    mesh = Mesh(np.array(jax.devices()[:2]), ("layers",)) if devices > 1 else None
    solver = lpjax.MGRIT(2, levels=2, max_iterations=4, rtol=0, on_failure="ignore", mesh=mesh)
    params = {"w": RNG.normal(size=(8, 3, 3)), "trips": np.array([1, 0, 3, 2, 4, 4, 1, 5])}

    def step(loop, gain, p, u, dt):
        def body(w, carry):
            return carry[0] + dt * gain * jnp.tanh(carry[0] @ w), carry[1] + 1

        return loop(lambda carry: carry[1] < p["trips"], body, p["w"], (u, 0), 4)[0][0]

    def solved(w, x, gain):
        def layer(p, u, dt):
            return step(bounded_while, gain, p, u, dt)

        return lpjax.solve(layer, params | {"w": w}, x, t_final=1.0, solver=solver).final.sum()

    def scanned(w, x, gain):
        def layer(u, p):
            return step(masked_scan, gain, p, u, 1 / 8), None

        return lax.scan(layer, x, params | {"w": w})[0].sum()

    ours, plain = (jax.jit(jax.value_and_grad(f, (0, 1, 2))) for f in (solved, scanned))
    assert_close(ours(params["w"], X, 0.7), plain(params["w"], X, 0.7))


@pytest.mark.parametrize(
    ("cond", "body", "bound", "message"),
    [
        (lambda c: True, lambda _, c: c, -1, "max_steps must be an integer"),
        (lambda c: True, lambda _, c: c, 2**31, "max_steps must be at most"),
        (lambda c: c["u"] > 0, lambda _, c: c, 3, "cond must return one boolean"),
        (lambda c: True, lambda _, c: c["u"], 3, "body must return a carry of structure"),
        (lambda c: True, lambda _, c: {"u": c["u"][1:]}, 3, r"shape of carry\['u'\]"),
        (lambda c: True, lambda _, c: {"u": c["u"] > 0}, 3, r"dtype of carry\['u'\]"),
    ],
)
def test_mistakes_are_named(cond, body, bound, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bounded_while(cond, body, None, {"u": X}, bound)
