"""Whole networks, whose residual layers are propagated by a solver."""

from lpjax.models._copy import copy_parameters
from lpjax.models._graph._graph import Graph
from lpjax.models._graph._nodes import Cost, Input, Node
from lpjax.models._graph._sequential import Sequential
from lpjax.models._gru import GRU, gru
from lpjax.models._model import Model
from lpjax.models._multi_stage import multi_stage
from lpjax.models._neural_ode import NeuralODE
from lpjax.models._resnet import ResNet
from lpjax.models._stack import Stack
from lpjax.models._summary import summary
from lpjax.models._transformer import Transformer

__all__ = [
    "GRU",
    "Cost",
    "Graph",
    "Input",
    "Model",
    "NeuralODE",
    "Node",
    "ResNet",
    "Sequential",
    "Stack",
    "Transformer",
    "copy_parameters",
    "gru",
    "multi_stage",
    "summary",
]
