"""The programs in examples/ run, learn their tasks, and use only public names."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, folder):
    with jax.enable_x64(False):  # as for a reader
        return runpy.run_path(str(EXAMPLES / name))["main"](str(folder))


def test_the_tagger_stops_early_and_reloads(tmp_path):
    history, accuracy = run("tagger.py", tmp_path)
    assert len(history) < 2000 and accuracy > 0.97
    assert history[-1].metrics["validation_sentences"] > 0.8


def test_the_resnet_learns_by_mgrit_and_is_exported(tmp_path):
    history, accuracy = run("equinox_resnet.py", tmp_path)
    assert accuracy > 0.95
    assert all(r.forward_cycles and r.adjoint_cycles and r.forward_converged for r in history)
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    assert exported.call(np.zeros((5, 2), np.float32)).shape == (5, 2)


def test_they_use_only_public_names():
    for path in EXAMPLES.glob("*.py"):
        assert not re.search(r"\._[a-z]|\.internal", path.read_text()), path.name
