"""`Auto` in training: it rests its cycles while they fail, and tries again."""

import itertools

import numpy as np
import optax

from lpjax import MGRIT, Auto, Serial, data, layers, models, training
from lpjax.training._pacing import Pacer


def rests(pacer, converges, steps):
    """The lengths of the runs of tries and of rests, in turn."""
    resting = []
    for step in range(steps):
        resting.append(pacer.resting)
        ok = pacer.resting or converges(step)
        pacer.observe(training.Record(step, 0, 0, 0, 1, 0, True, 1, 0, ok))
    return [len(list(run)) for _, run in itertools.groupby(resting)]


def test_rests_double_until_the_cycles_work_again():
    runs = rests(Pacer(Auto(), Auto()), lambda step: 150 < step < 200, 240)
    assert runs == [3, 25, 1, 50, 1, 100, 23, 25, 1, 11]


def test_a_solver_that_the_user_chose_is_never_rested():
    assert rests(Pacer(Auto(), MGRIT()), lambda step: False, 50) == [50]


def test_training_goes_serial_and_back_with_the_serial_result(monkeypatch):
    hopeless = MGRIT(coarse="identity", max_iterations=1)
    monkeypatch.setattr(Auto, "_choose", lambda self, workload: hopeless)
    model = models.ResNet(layers.Dense(4), layers.DenseStep(), layers.Classifier(5), 16, 2.0)

    def history(solver):
        options = {"steps": 31, "solver": solver, "warm_start": True, "progress": False}
        return training.train(model, data.peaks(50, 10), optax.sgd(0.1), **options)[1]

    watched = history(Auto())
    assert [record.forward_cycles for record in watched] == [1] * 3 + [0] * 25 + [1, 0, 0]
    losses = [[record.loss for record in records] for records in (watched, history(Serial()))]
    np.testing.assert_allclose(*losses, rtol=1e-5)
