"""The table of a network, against counts made by hand."""

from functools import partial
from xml.etree import ElementTree

import jax.numpy as jnp

from lpjax.layers import BatchNorm, Classifier, Conv, Dense, DenseStep, Dropout, ZeroPad
from lpjax.models import Cost, Graph, Node, ResNet, Sequential, Stack, summary

NETWORK = Graph(
    Node("conv", Conv(4, 5, activation="relu"), frozen=True),
    Node("mean", partial(jnp.mean, axis=(1, 2))),
    Node("stack", Stack(Sequential(Dense(4), BatchNorm()), 51, buffer=(1, 0))),
    Node("drop", Dropout(keep=0.8)),
    Node("<a>", Dense(4)),
    Node("b", Dense(4), "drop", share="<a>"),
    Node("cost", Cost(jnp.subtract), ("<a>", "b")),
)
TABLE = """\
7 layers on examples of shape (8, 8, 3)
name            kind       output     parameters  options
---------------------------------------------------------
conv            Conv       (8, 8, 4)         304  channels=4, size=5, activation=relu, frozen
mean            mean       (4,)                0  axis=(1, 2)
stack           Stack      (4,)            1,428  depth=51, buffer=(1, 0)
  dense_0       Dense      (4,)            1,020  features=4
  batch_norm_1  BatchNorm  (4,)              408
drop            Dropout    (4,)                0  keep=0.8
<a>             Dense      (4,)               20  features=4
b               Dense      (4,)                4  features=4, reads drop, share=<a>
cost            Cost       ()                  0  function=subtract, coeff=1.0, reads <a> and b
1,756 parameters (304 frozen), 459 in state"""


def test_the_table_shows_shapes_counts_and_options():
    assert str(summary(NETWORK, (8, 8, 3))) == TABLE


def test_the_html_table_is_well_formed_and_holds_the_same_cells():
    table = ElementTree.fromstring(summary(NETWORK, (8, 8, 3))._repr_html_())
    rows = [[cell.text for cell in row] for row in table.find("tbody")]
    assert len(rows) == 9
    assert rows[6] == ["<a>", "Dense", "(4,)", "20", "features=4"]


def test_a_resnet_and_a_lone_layer_have_summaries():
    found = summary(ResNet(ZeroPad(4), DenseStep(), Classifier(3), 10, 1.0), (2,))
    assert [row[:4] for row in found.rows] == [
        (("opening",), "ZeroPad", (4,), 0),
        (("layers",), "DenseStep", (4,), 200),
        (("head",), "Classifier", (3,), 15),
    ]
    assert found.rows[1].options == "activation=tanh, depth=10"
    assert summary(Dense(10**6), (10**6,)).parameters == 10**12 + 10**6
