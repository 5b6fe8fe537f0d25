"""Results show briefly, whatever JAX has put in their leaves."""

from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lpjax
from lpjax.solvers._api.plan import Estimate, Forecast


def solution(final=None, states=None):
    final = np.ones((4, 8), np.float32) if final is None else final
    facts = np.int32(3), np.full(32, 0.5), np.float32(1.25e-5), np.True_
    return lpjax.Solution(final, states, *facts, [np.ones((16, 4, 8))], 4, 64)


def gradient(aux=None):
    grad = {"w": np.ones((64, 8, 8), np.float32)}
    return lpjax.Gradient(np.float32(1.5), aux, grad, (solution(),), (solution(),))


def tables(html):
    page = ElementTree.fromstring(f"<div>{html}</div>")
    return [[[cell.text for cell in row] for row in t.iter("tr")] for t in page.iter("table")]


def test_a_solution_shows_shapes_and_evidence():
    facts = "iterations=3, residual=1.25e-05, converged=True)"
    assert repr(solution()) == f"Solution(final=float32[4,8], {facts}"
    saved = solution(states=np.ones((65, 4, 8)))
    assert repr(saved) == f"Solution(final=float32[4,8], states=float64[65,4,8], {facts}"


@jax.tree_util.register_pytree_node_class
class Checked:
    def __init__(self, x):
        self.x = np.asarray(x, float)

    def tree_flatten(self):
        return (self.x,), None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


@pytest.mark.parametrize(
    ("final", "text"),
    [
        ({"x": np.ones(2), "n": np.int32(7)}, "{'x': float64[2], 'n': 7}"),
        ((np.ones(2),), "(float64[2],)"),
        ([np.ones((10, 10))] * 30, "<list of 3,000 numbers in 30 array(s)>"),
        (Checked([1, 2]), "<Checked of 2 numbers in 1 array(s)>"),
    ],
)
def test_trees_stay_short(final, text):
    assert repr(solution(final)).startswith(f"Solution(final={text}, ")


def test_keys_and_donated_arrays_show_their_types():
    donated = jnp.float32(1)
    donated.delete()
    assert "final=(key<fry>[], float32[])" in repr(solution((jax.random.key(0), donated)))


def test_tracers_and_batches_show_their_types():
    seen = []

    def run(u0):
        result = lpjax.solve(lambda p, u, dt: u + p, np.ones((3, 2)), u0, solver=lpjax.Serial())
        seen.append(repr(result))
        return result

    batch = jax.jit(jax.vmap(run))(np.ones((5, 2)))
    assert seen[0].startswith("Solution(final=float64[2], iterations=int32[], ")
    assert repr(batch).startswith("Solution(final=float64[5,2], iterations=int32[5], ")
    first = jax.tree.map(lambda x: np.asarray(x)[0], batch)
    assert repr(first) == "Solution(final=float64[2], iterations=0, residual=0, converged=True)"


@pytest.mark.parametrize(
    ("leaf", "text"),
    [
        (None, "None"),
        (0, "0"),
        (object(), "<object object"),
        (jax.sharding.PartitionSpec(), repr(jax.sharding.PartitionSpec())),
        (jax.ShapeDtypeStruct((), np.int8), "int8[]"),
    ],
)
def test_placeholders_show_as_they_are(leaf, text):
    result = jax.tree.map(lambda _: leaf, gradient())
    assert f"iterations={text}" in repr(result)
    assert tables(result._repr_html_())[0][1][2].startswith(text)


def test_a_gradient_lists_both_passes():
    assert repr(gradient()).splitlines() == [
        "Gradient(",
        "    value=1.5,",
        "    grad={'w': float32[64,8,8]},",
        f"    forward=({solution()},),",
        f"    adjoint=({solution()},),",
        ")",
    ]
    html = gradient(aux={"<b>": np.ones(3)})._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html
    assert tables(html)[0][1:] == [
        [name, "float32[4,8]", "3", "1.25e-05", "True"] for name in ("forward[0]", "adjoint[0]")
    ]


def test_a_plan_has_the_same_numbers_as_text_and_as_tables():
    serial, piped = Estimate(0.008, 2**21), Estimate(0.005, 2**20, "4")
    forecasts = (
        Forecast(1, serial, piped, None),
        Forecast(2, serial, piped, Estimate(0.007, 3 * 2**20, "sum")),
    )
    plan = lpjax.Plan(1e-3, {"sum": (2, 3), "inject": None}, forecasts)
    cycles, times = tables(plan._repr_html_())
    assert cycles[1:] == [["sum", "2", "3"], ["inject", "not reached", "not reached"]]
    assert times[2] == ["2", "8.00", "2.00", "5.00", "1.00", "4", "7.00", "3.00", "sum"]
    *_, one, two, verdict = repr(plan).splitlines()
    assert [one.split(), two.split()] == [[cell for cell in row if cell] for row in times[1:]]
    assert verdict == "MGRIT breaks even on 2 device(s)." and verdict in plan._repr_html_()
    assert "Modelled" in plan._repr_html_()
