"""The newest two checkpoints are kept, and so is the one with the lowest score."""

import shutil

import numpy as np
import pytest

from lpjax.training import load_params, load_state
from lpjax.training._state import State
from lpjax.training._storage._checkpoints import best_step, save_checkpoint, saved_steps


def save(run, step, score):
    state = State({"w": np.full(2, step)}, (), np.array(step), {"mean": np.full(1, -step)}, None)
    save_checkpoint(run, step, state, {}, score)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = tmp_path_factory.mktemp("scored")
    for step, score in [(1, 0.25), (2, 0.75), (3, 0.5)]:
        save(run, step, score)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_the_newest_two_and_the_earliest_lowest_are_kept(tmp_path):
    for step, score, kept, best in [
        (7, None, [7], None),
        (8, np.nan, [7, 8], None),
        (9, np.float32(0), [8, 9], 9),
        (10, 0, [9, 10], 9),
        (11, 3.0, [9, 10, 11], 9),
        (12, None, [9, 11, 12], 9),
        (13, -1.0, [12, 13], 13),
    ]:
        save(tmp_path, step, score)
        assert (saved_steps(tmp_path), best_step(tmp_path)) == (kept, best)


def test_the_best_is_loaded_on_request(run):
    assert load_params(run, "best")["w"].tolist() == [1, 1]
    assert load_state(run, "best")["mean"].tolist() == [-1]
    assert load_params(run)["w"].tolist() == [3, 3]


def test_no_best_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="There is no checkpoint"):
        load_params(tmp_path, "best")
    save(tmp_path, 1, None)
    with pytest.raises(FileNotFoundError, match=r"no best checkpoint: none of steps \[1\]"):
        load_params(tmp_path, "best")
    with pytest.raises(ValueError, match="'best' or None, not 'last'"):
        load_params(tmp_path, "last")


def cut_every_file(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.write_bytes(path.read_bytes()[:9])


def lower_the_score(folder):
    notes = folder / "_CHECKPOINT_METADATA"
    notes.write_text(notes.read_text().replace('"score": 0.75', '"score": 0.05'))


def garble_the_version_too(folder):
    lower_the_score(folder)
    notes = folder / "_CHECKPOINT_METADATA"
    notes.write_text(notes.read_text().replace('"format_version": 2', '"format_version": 7'))


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize("damage", [cut_every_file, lower_the_score, garble_the_version_too, empty])
def test_damaged_notes_neither_win_nor_stop_a_save(damage, run):
    damage(run / "checkpoints" / "2")
    with pytest.warns(UserWarning, match="step 2 .* cannot count as the best"):
        save(run, 4, 1.0)
    assert (saved_steps(run), best_step(run)) == ([1, 3, 4], 1)


def test_a_checkpoint_that_cannot_be_removed_stops_no_save(run, tmp_path):
    old = run / "checkpoints" / "2"
    old.symlink_to(old.rename(tmp_path / "elsewhere"))
    with pytest.warns(UserWarning, match="Cannot remove old checkpoints"):
        save(run, 4, 1.0)
    assert load_params(run)["w"].tolist() == [4, 4]


def test_no_other_weights_pass_for_a_damaged_best(run):
    cut_every_file(run / "checkpoints" / "1" / "default")
    with pytest.raises(ValueError, match=r"step 1 .* is damaged"):
        load_params(run, "best")
