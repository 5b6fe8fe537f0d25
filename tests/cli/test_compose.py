from dataclasses import replace

import pytest

from lpjax import MGRIT, Auto, Chunks, Newton, Serial
from lpjax.cli._config._compose import Loader, compose

LOADER = Loader()


def solvers(*arguments):
    config = compose(list(arguments), LOADER)
    return config.solver.build(None), config.adjoint.build(None)


def test_adjoint_follows_the_solver_until_it_is_set():
    forward, adjoint = solvers("solver.factor=[8,2]", "solver.rtol=1e-4", "adjoint.rtol=0.1")
    assert (forward.factor, forward.rtol) == ((8, 2), 1e-4)
    assert (adjoint.factor, adjoint.rtol) == ((8, 2), 0.1)
    assert solvers("adjoint=serial") == (solvers()[0], Serial())
    assert solvers("solver=serial", "adjoint=mgrit") == (Serial(), solvers()[0])


def test_chunks_and_newton_take_their_options():
    assert solvers("solver=chunks") == (Chunks(), Chunks())
    assert solvers("solver=serial", "adjoint=newton") == (Serial(), Newton())
    chunks = solvers("solver=chunks", "solver.count=8", "solver.overlap=4", "adjoint.overlap=null")
    assert chunks == (Chunks(8, 4), Chunks(8))
    keys = "jacobian=diagonal", "max_iterations=5", "rtol=1e-3", "on_failure=raise"
    newton = Newton("diagonal", 5, 1e-3, "raise")
    assert solvers("solver=newton", *(f"solver.{key}" for key in keys)) == (newton, newton)


def test_the_gru_runs_auto_until_a_solver_is_tuned():
    mgrit = MGRIT(levels=3, coarse="mean", relaxation="FCF", rtol=0.01)
    assert solvers("experiment=gru", "train.steps=5") == (Auto(), Auto())
    assert solvers("experiment=gru", "solver=mgrit") == (mgrit, mgrit)
    assert solvers("experiment=gru", "solver.max_iterations=2")[1] == replace(
        mgrit, max_iterations=2
    )
    assert solvers("experiment=gru", "adjoint.rtol=0.1") == (mgrit, replace(mgrit, rtol=0.1))
    assert solvers("experiment=gru", "adjoint=serial") == (mgrit, Serial())


@pytest.mark.parametrize("path", ["a b, é=(1)", "it's", "2024", "1e3", "true", "C:\\runs\\", "[x]"])
def test_paths_need_no_quotes(path):
    config = compose(["experiment=fashion_mnist", f"out={path}", f"data.path={path}"], LOADER)
    assert config.out == config.data.path == path


def test_hydra_habits_work():
    config = compose(["out='a,b/${seed}'", "+seed=3", "++model.depth=7"])
    assert (config.out, config.model.depth) == ("a,b/3", 7)
