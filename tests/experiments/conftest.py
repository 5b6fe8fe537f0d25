import csv

import jax
import pytest
from matplotlib.image import imread


def _parse(text):
    try:
        return float(text)
    except ValueError:
        return text


@pytest.fixture
def cheap_compilation(monkeypatch):
    """The quick settings spend most of their time compiling, some of it in child processes."""
    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    monkeypatch.setenv(name.upper(), "1")
    jax.config.update(name, True)
    yield
    jax.config.update(name, before)


@pytest.fixture
def quick(tmp_path, cheap_compilation):
    """Run a study's quick setting, check that it drew a figure, and return its table."""

    def run(study, *arguments):
        with jax.enable_x64(False):  # As on the command line.
            study.main(["--quick", "--out", str(tmp_path), *arguments])
        stem = tmp_path / study.__name__.rpartition(".")[2]
        assert imread(stem.with_suffix(".png")).std() > 0
        with open(stem.with_suffix(".csv"), newline="") as file:
            return [{key: _parse(x) for key, x in row.items()} for row in csv.DictReader(file)]

    return run
