"""Batches are fetched one step ahead, in order, and never past the end."""

from itertools import islice

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lpjax.data import Dataset, Examples, batches
from lpjax.training import Run, train


class Echo:
    """With targets of zero, its loss is the mean square of the batch."""

    def init(self, key, input_shape):
        return jnp.ones(())

    def apply(self, params, x, **solvers):
        return params * x

    def penalty(self, params, **weights):
        return 0.0


PLAIN = Examples(np.arange(10.0)[:, None], np.zeros((10, 1)), "values")


def fit(examples, **options):
    dataset = Dataset(examples, PLAIN, 1)
    return train(Echo(), dataset, optax.sgd(0.0), steps=4, batch_size=3, progress=False, **options)


def test_next_batch_is_fetched_before_a_step_is_waited_for(tmp_path):
    events = []

    class Watched(Examples):
        def take(self, rows):
            events.append("fetch")
            return super().take(rows)

    class Logged(Run):
        def log(self, record):
            events.append(record.step)
            super().log(record)

    _, history = fit(Watched(**vars(PLAIN)), run=Logged(tmp_path))
    assert events.pop(0) == "fetch"  # The sample for the fingerprint.
    assert events == ["fetch", "fetch", 1, "fetch", 2, "fetch", 3, 4]
    expected = [np.mean(batch.inputs**2) for batch in islice(batches(PLAIN, 3, 0), 4)]
    np.testing.assert_allclose([record.loss for record in history], expected, rtol=1e-6)


def test_error_in_a_prefetched_batch_surfaces():
    examples = Examples(PLAIN.inputs.copy(), PLAIN.labels, "values")
    second = next(batches(PLAIN, 3, 0, start=1))
    examples.inputs[int(second.inputs[0, 0])] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        fit(examples)
