import shutil

import pytest

from lpjax.data import peaks
from lpjax.layers import Classifier, Dense, DenseStep
from lpjax.models import ResNet
from tests.training import resumable


@pytest.fixture
def model():
    return ResNet(Dense(4, "tanh"), DenseStep("tanh"), Classifier(5), depth=32, t_final=2.0)


@pytest.fixture
def dataset():
    return peaks(train_size=40, validation_size=25)


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory):
    """The result of the run in `resumable`, and its folder, which holds the steps 8 and 12."""
    folder = tmp_path_factory.mktemp("uninterrupted")
    with pytest.MonkeyPatch.context() as monkeypatch:
        resumable.share_compilation(monkeypatch)
        return resumable.go(folder), folder


@pytest.fixture
def finished(uninterrupted, tmp_path, monkeypatch):
    """A copy of that folder. Resuming it does not compile the update again."""
    resumable.share_compilation(monkeypatch)
    return shutil.copytree(uninterrupted[1], tmp_path / "run")


@pytest.fixture
def killed(finished):
    """The same, as if it had been killed just before its last checkpoint."""
    shutil.rmtree(finished / "checkpoints" / "12")
    (finished / "summary.json").unlink()
    return finished
