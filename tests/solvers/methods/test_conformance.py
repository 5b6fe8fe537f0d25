"""Every solver passes the conformance suite, and broken ones fail it."""

import dataclasses
import os

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import lpjax
from lpjax.solvers._core import chain
from lpjax.solvers._methods.mgrit.cycle import Hierarchy
from lpjax.testing import Conformance
from lpjax.testing._programs import Program
from tests.solvers.parareal import Parareal

GRID = Mesh(np.array(jax.devices()[:6]).reshape(2, 3), ("data", "layers"))
ALL_TESTS = os.environ.get("LPJAX_ALL_TESTS")


@pytest.fixture(autouse=True)
def every_example_on_request(request, monkeypatch):
    if ALL_TESTS and request.cls:
        monkeypatch.setattr(request.cls, "examples", Conformance.examples)


class Variant(Conformance):
    """Leaves out of CI what `TestAuto` and `TestMGRIT` check, in code that all solvers share."""

    if not ALL_TESTS:
        test_inside_jit = test_inside_checkpoint = test_inside_pmap = None
        test_second_derivatives = test_inside_vmap = None

        def _compare(self, program, *transformations):
            # Hypothesis always starts with this one, and the other tests run programs like it.
            if program != Program(37, activation="sin"):
                super()._compare(program, *transformations)


class Option(Variant):
    """Also leaves out mapped derivatives, which another class checks for the same method."""

    if not ALL_TESTS:
        test_vmap_of_derivatives = None


class TestAuto(Conformance):
    solver = lpjax.Auto()


class TestSerialAtOnce(Variant):
    solver, examples = lpjax.Serial(vectorize=True), 4


class TestSerialRecomputedOnDevices(Variant):
    solver, examples = lpjax.Serial(recompute=True, mesh=GRID), 3


@pytest.mark.filterwarnings("ignore:Pipeline does not split")
class TestPipeline(Variant):
    solver, examples = lpjax.Pipeline(2, GRID), 5
    test_second_derivatives = Conformance.test_second_derivatives  # No other test has them here.


class TestMGRIT(Conformance):
    solver, iterations, examples = lpjax.MGRIT(), 10, 5


class TestMGRITOnDevices(Variant):
    solver = lpjax.MGRIT(2, 2, "inject", mesh=GRID, relaxation="FCF", vectorize=True)
    iterations, exact_intervals, examples = 12, 2, 2


class TestSerialSplit(Variant):
    solver, examples = lpjax.Serial(split=True), 5


class TestMGRITConstant(Option):
    solver = lpjax.MGRIT(16, 2, "constant")
    iterations, forgets, examples = 4, True, 2


class TestChunks(Variant):
    solver, iterations, forgets, examples = lpjax.Chunks(8), 3, True, 4


class TestChunksOnDevices(Option):
    solver = lpjax.Chunks(12, overlap=3, mesh=GRID)
    iterations, forgets, examples = 4, True, 3


class TestNewton(Variant):
    solver, iterations, examples = lpjax.Newton(), 6, 4


@pytest.mark.usefixtures("accelerator")
class TestNewtonOnIntervalsOnAnAccelerator(Variant):
    solver, iterations, examples = lpjax.Newton(interval=4), 6, 3


@pytest.mark.usefixtures("accelerator")
class TestChunksOnAnAccelerator(Option):
    solver, iterations, forgets, examples = lpjax.Chunks(8), 3, True, 2


class TestDiagonalNewtonOnDevices(Option):
    solver, iterations, examples = lpjax.Newton("diagonal", mesh=GRID), 20, 2


class TestParareal(Variant):
    solver, iterations, examples = Parareal(), 14, 2


class TwoLevels(Conformance):
    solver = lpjax.MGRIT(levels=2, relaxation="FCF")
    iterations, exact_intervals = 8, 2


def test_the_unbroken_solver_passes():
    TwoLevels().test_iteration_count()
    TwoLevels().test_exact_intervals()


def test_a_correction_that_does_nothing_is_caught(monkeypatch):
    def relaxed_only(self, iterate, ends, level=0):
        return iterate._replace(points=ends)

    monkeypatch.setattr(Hierarchy, "correct", relaxed_only)
    with pytest.raises(AssertionError, match="It took"):
        TwoLevels().test_iteration_count()


def test_a_skipped_relaxation_is_caught():
    class Unsmoothed(lpjax.MGRIT):
        def smooth(self, chain, points, ends):
            return points, ends

    class Suite(TwoLevels):
        solver = Unsmoothed(levels=2, relaxation="FCF")

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        Suite().test_exact_intervals()


def test_a_border_that_is_off_by_one_is_caught(monkeypatch):
    def one_early(self, points):
        return self.ring.from_previous([x[-2] for x in points], self.start)

    class Suite(TwoLevels):
        solver = dataclasses.replace(TwoLevels.solver, mesh=GRID)

    monkeypatch.setattr(chain.Chain, "incoming", one_early)
    with pytest.raises(AssertionError):
        Suite().test_iteration_count()
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        Suite().test_inside_checkpoint()


def test_an_own_solver_runs_on_a_mesh():
    @dataclasses.dataclass(frozen=True)
    class OnDevices(Parareal):
        mesh: Mesh = GRID

    class Suite(TestParareal):
        solver = OnDevices()

    Suite().test_iteration_count()
