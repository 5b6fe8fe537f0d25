import pytest

from lpjax.data import peaks
from lpjax.layers import Classifier, Dense, DenseStep
from lpjax.models import ResNet


@pytest.fixture
def model():
    return ResNet(Dense(4, "tanh"), DenseStep("tanh"), Classifier(5), depth=32, t_final=2.0)


@pytest.fixture
def dataset():
    return peaks(train_size=40, validation_size=25)
