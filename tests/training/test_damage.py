"""Corrupt files, a full disk and diverged weights leave the last good checkpoint usable."""

import contextlib
import resource
import shutil
import sys

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lpjax.training import Run, load_params, train
from lpjax.training._state import State
from lpjax.training._storage._checkpoints import save_checkpoint
from lpjax.training._storage._checksum import checksums
from tests.training.resumable import assert_same, go


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def test_truncated_checkpoint_is_set_aside(finished, uninterrupted):
    for path in finished.glob("checkpoints/12/default/**/d/*"):
        path.write_bytes(path.read_bytes()[:40])
    with pytest.warns(UserWarning, match="step 12 .* is damaged .* That of step 8 is used"):
        assert_same(go(finished), finished, *uninterrupted)
    names = {path.name for path in finished.glob("checkpoints/*")}
    assert names == {"8", "12", "12.damaged.1"}


def test_one_flipped_bit_is_noticed_in_the_weights_and_in_the_notes(tmp_path):
    # Noise does not compress, so TensorStore stores it as it is, and reads back any change.
    noise = np.random.default_rng(0).integers(2**32, size=(2, 20_000), dtype=np.uint32)
    for step in (1, 2):
        state = State({"w": jnp.asarray(noise[step - 1])}, (), jnp.int32(step), {}, None)
        save_checkpoint(tmp_path, step, state, {"pacer": [2, 4, 6]})
    flip(largest_file(tmp_path / "checkpoints" / "2"), 40_000)
    with pytest.warns(UserWarning, match="params/w fails its checksum"):
        np.testing.assert_array_equal(load_params(tmp_path)["w"], noise[0])
    with pytest.raises(ValueError, match=r"step 2 .* is damaged"):
        load_params(tmp_path, 2)

    notes = tmp_path / "checkpoints" / "1" / "_CHECKPOINT_METADATA"
    flip(notes, notes.read_text().index("[2, 4, 6]") + 1)
    with pytest.raises(ValueError, match=r"its notes.* There is no earlier one"):
        load_params(tmp_path)


def test_a_damaged_version_number_is_not_taken_for_a_later_format(finished):
    notes = finished / "checkpoints" / "12" / "_CHECKPOINT_METADATA"
    flip(notes, notes.read_text().index('"format_version": 2') + len('"format_version": '))
    with pytest.warns(UserWarning, match="step 12 .* fail their checksum.* step 8 is used"):
        chex.assert_trees_all_equal(load_params(finished), load_params(finished, 8))


def test_checksums_see_swaps_and_pairs_of_signs():
    x = np.arange(1.0, 7.0, dtype=np.float32).reshape(2, 3)
    variants = [x, x[::-1], x[:, ::-1], x * np.float32([-1, 1, 1])]
    assert len(set(checksums(dict(enumerate(variants))).values())) == len(variants)


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_no_write_outlives_a_failed_save(tmp_path, monkeypatch):
    lost = []  # A write that ends after the save finds its event loop closed.
    monkeypatch.setattr(sys, "unraisablehook", lambda late: lost.append(str(late.exc_value)))
    rng = np.random.default_rng(0)
    params = [jnp.asarray(rng.normal(size=size)) for size in [8, 4000] * 10]
    state = State(params, (), jnp.int32(1), {}, None)
    for size in [60, 300, 1000, 20_000] * 3:  # Each stops another of the files first.
        with pytest.raises((OSError, ValueError), match="too large"), files_of_at_most(size):
            save_checkpoint(tmp_path, 1, state, {})
        assert not list(tmp_path.glob("checkpoints/*"))
    assert "Event loop is closed" not in lost


def test_full_disk_keeps_the_previous_checkpoint(killed, uninterrupted):
    class Cramped(Run):
        def save(self, *args):
            with files_of_at_most(1000):
                super().save(*args)

    message = r"Cannot write the checkpoint of step 12 .*too large.* step 8 is intact"
    with pytest.raises(OSError, match=message):
        go(killed, run=Cramped(killed, resume=True))
    assert [path.name for path in killed.glob("checkpoints/*")] == ["8"]
    assert_same(go(killed), killed, *uninterrupted)


def test_lost_metrics_are_reported(finished):
    shutil.copy(finished / "config.yaml", finished / "metrics.csv")
    with pytest.warns(UserWarning, match="has lost 11 of its rows"):
        go(finished)


def test_the_checkpoints_alone_are_enough_to_resume(killed, uninterrupted):
    for name in ("config.yaml", "metrics.csv"):
        (killed / name).unlink()
    with pytest.warns(UserWarning, match="has lost 7 of its rows"):
        chex.assert_trees_all_equal(go(killed).params, uninterrupted[0].params)


def test_weights_that_are_not_finite_are_never_saved(model, dataset, tmp_path):
    ruins_step_2 = optax.sgd(lambda count: jnp.where(count < 1, 0.1, jnp.nan))
    options = {"steps": 9, "checkpoint_every": 1, "run": Run(tmp_path), "progress": False}
    with pytest.raises(FloatingPointError, match=r"not finite at step 2.* is of step 1"):
        train(model, dataset, ruins_step_2, **options)
    chex.assert_tree_all_finite(load_params(tmp_path))
