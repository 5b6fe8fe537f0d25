"""An update reuses the buffers of the state, and of nothing that a caller can hold."""

import chex
import jax
import numpy as np
import optax
import pytest

from lpjax import Serial
from lpjax.training import Run, load_params, train
from lpjax.training._feed import sent
from lpjax.training._objective import Recipe
from lpjax.training._placement import Placement
from lpjax.training._state import Start
from lpjax.training._task import Task
from lpjax.training._update import make_update
from tests.solvers.problems import layer_mesh
from tests.training import resumable

pytestmark = pytest.mark.filterwarnings("error:Some donated buffers")


def test_the_update_takes_over_the_state_but_not_the_batch(model, dataset):
    adam, placement = optax.adam(0.01), Placement()
    state, batch = Start(model, adam, (2,)).build(placement), sent(dataset.train, placement)
    make_update(Recipe(model, adam, Task(), Serial(), Serial()))(state, *batch)
    assert all(x.is_deleted() for x in jax.tree.leaves((state.params, state.opt_state)))
    assert not any(x.is_deleted() for x in jax.tree.leaves(batch))


@pytest.mark.parametrize("mesh", [None, layer_mesh(2)], ids=["one", "two"])
def test_the_callers_arrays_survive(mesh):
    # Its state is the weights themselves, which must not be donated twice.
    remembering = optax.GradientTransformation(lambda p: p, lambda g, _, p: (g, p))
    problem = resumable.MODEL, resumable.DATASET, optax.chain(remembering, optax.sgd(0.1))
    options = {"steps": 2, "solver": Serial(mesh=mesh), "progress": False}
    first = train(*problem, **options)
    before = jax.tree.map(np.array, (first.params, first.state))
    train(*problem, params=first.params, state=first.state, **options)
    chex.assert_trees_all_equal(jax.device_get((first.params, first.state)), before)


def test_a_run_may_write_its_checkpoints_later(tmp_path, monkeypatch):
    kept = []

    class Keeping(Run):
        def save(self, state, notes=None):
            kept.append(state)
            super().save(state, notes)

    resumable.share_compilation(monkeypatch)
    resumable.go(tmp_path, run=Keeping(tmp_path))
    assert [int(state.step) for state in kept] == [4, 8, 12]
    chex.assert_trees_all_equal(jax.device_get(kept[1].params), load_params(tmp_path, 8))
