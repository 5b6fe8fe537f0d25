"""Whole networks, whose residual layers are propagated by a solver."""

from lpjax.models._model import Model
from lpjax.models._resnet import ResNet

__all__ = ["Model", "ResNet"]
