import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from lpjax.formats import read_tmva
from lpjax.formats._tmva import _xml
from tests.formats import tmva_files as make

RNG = np.random.default_rng(0)
NEURONS = [
    lambda x: x,
    lambda x: np.maximum(x, 0),
    expit,
    np.tanh,
    np.abs,
    lambda x: x / (1 + np.abs(x)),
    lambda x: np.exp(-x * x),
    np.tanh,
]


def draw(*shape):
    return RNG.normal(size=shape)


@pytest.fixture
def read(tmp_path):
    def run(text, dtype=np.float64):
        (tmp_path / "net.xml").write_text(text)
        return read_tmva(tmp_path / "net.xml", dtype)

    return run


@make.needs_samples
@pytest.mark.parametrize("name", make.NAMES)
def test_the_answers_of_roots_reader(name):
    rows, expected = (
        np.loadtxt(make.SAMPLES / f"{name}.{part}.csv", delimiter=",", skiprows=1, ndmin=2)
        for part in ("inputs", "outputs")
    )
    actual = read_tmva(make.SAMPLES / f"{name}.xml").predict(rows)
    assert actual.dtype == np.float32
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("method", ["DL", "DNN"])
def test_every_activation(read, method):
    x = expected = draw(4, 3)
    parts = []
    for code, neuron in enumerate(NEURONS):
        w, b = draw(3, 3), draw(3)
        expected = neuron(expected @ w.T + b)
        old = make.element("Layer", make.affine(w, b, ("rows", "cols")), ActivationFunction=code)
        parts.append(make.dense(w, b, code) if method == "DL" else old)
    network = read(make.document(parts, (1, 1, 3), classes="abc", output="M", method=method))
    assert_allclose(network.predict(x), softmax(expected, axis=1), 1e-12)
    assert network.output_names == ("a", "b", "c")


def test_images_are_counted_channel_by_channel(read):
    def windows(x, size, stride):
        return sliding_window_view(x, size, (2, 3))[:, :, :: stride[0], :: stride[1]]

    x, kernel, bias = draw(3, 40), draw(3, 2, 3, 2), draw(3)
    second, rows, w = draw(1, 2, 1, 3), np.abs(draw(4, 4)), draw(1, 4)
    parts = [
        make.conv(kernel, bias, (2, 1), (1, 0), code=3),
        make.element("MaxPoolLayer", **make.window((2, 2), (1, 1))),
        make.element("ReshapeLayer", Depth=2, Height=2, Width=3, Flattening=0),
        make.conv(second, [0.5], (1, 2), (0, 1)),
        make.element("ReshapeLayer", Depth=1, Height=1, Width=4, Flattening=1),
        make.batch_norm(rows),
        make.dense(w, [0.1]),
    ]
    y = np.pad(x.reshape(3, 2, 5, 4), [(0, 0), (0, 0), (1, 1), (0, 0)])
    y = np.einsum("nchwuv,fcuv->nfhw", windows(y, (3, 2), (2, 1)), kernel) + bias[:, None, None]
    y = windows(np.tanh(y), (2, 2), (1, 1)).max((4, 5)).reshape(3, 2, 2, 3)
    y = np.pad(y, [(0, 0), (0, 0), (0, 0), (1, 1)])
    y = np.einsum("nchwuv,fcuv->nfhw", windows(y, (1, 3), (1, 2)), second).reshape(3, 4) + 0.5
    y = rows[2] * (y - rows[0]) / np.sqrt(rows[1] + 1e-4) + rows[3]
    network = read(make.document(parts, (2, 5, 4), output="S"))
    assert_allclose(network.predict(x), expit(y @ w.T + 0.1), 1e-12)


def test_chained_partial_and_offset_free_normalisations(read):
    selected = [("Target", "y"), ("Spectator", "s"), ("Variable", "x1")]
    transforms = [
        make.normalize(selected, [(0, 1)] * 3, [(2, 10), (0, 0), (-1, 3)]),
        make.normalize([("Variable", "x0"), ("Target", "y")], [(-4, 2), (1, 3)],
                       UseOffsetOrNot="NoOffset"),
    ]  # fmt: skip
    parts = [make.dense([[2.0, -3.0]], [0.5])]
    network = read(make.document(parts, (1, 1, 2), targets=["y"], transforms=transforms))
    x = 10 * draw(5, 2)
    y = 2 * x[:, 0] / 4 - 3 * (2 * (x[:, 1] + 1) / 4 - 1) + 0.5
    assert_allclose(network.predict(x)[:, 0], 2 + (3 * y + 1) * 8 / 2, 1e-12)
    assert network.predict(np.empty((0, 2))).shape == (0, 1)
    for rows, message in [(x[0], "shape"), ([[0, 0], [np.nan, 0]], "row 2 of 2")]:
        with pytest.raises(ValueError, match=message):
            network.predict(rows)


def test_the_entries_of_an_array_share_an_expression(read):
    transforms = [make.normalize([("Variable", "v")] * 2, [(0, 1), (0, 2)])]
    network = read(make.document([DENSE], (1, 1, 2), variables="vv", transforms=transforms))
    assert network.transforms[0].variables == {"v[0]": (0, 1), "v[1]": (0, 2)}


DENSE = make.dense([[0.25, 0.75]], [0.5])
SCALING = make.normalize([("Variable", "x0")], [(-1, 7)])
GOOD = make.document([DENSE], (1, 1, 2), transforms=[SCALING])
KERNEL = np.ones((2, 1, 1, 1))


def images(*parts):
    return make.document(parts, (1, 2, 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD[:-30], "cut short"),
        ('<!DOCTYPE a [<!ENTITY e "1">]>' + GOOD, "DTD or entities"),
        ('<?xml version="1.0" encoding="none"?>' + GOOD, "damaged"),
        ("<html/>", "no TMVA weight file"),
        (GOOD.replace("DL::", "BDT::"), "method 'BDT' is not supported"),
        (GOOD.replace("DenseLayer", "LSTMLayer"), r"layer 1 \(LSTMLayer\).*not supported"),
        (GOOD.replace("Normalize", "PCA"), "transformation 'PCA' is not supported"),
        (GOOD.replace("Selection", "Other"), "old form"),
        (GOOD.replace('Max="7"', 'Max="-1"'), "cannot scale 'x0'"),
        (GOOD.replace('Max="7"', 'Max="inf"'), "Max of <Range> must be a finite"),
        (GOOD.replace('Function="0"', 'Function="8"'), "ActivationFunction .* one of"),
        (GOOD.replace("0.25", "nan"), "holds nan"),
        (GOOD.replace("0.25", "1e39"), "not finite in float32"),
        (GOOD.replace("0.25", "x"), "no number"),
        (GOOD.replace("0.25", ""), "declares 2 values, but holds 1"),
        (GOOD.replace("0.25", "1 2"), "holds more"),
        (GOOD.replace('Rows="1"', 'Rows="99999999999"'), "Rows .* from 1 to"),
        (GOOD.replace('Rows="1"', 'Rows="-1"'), "Rows .* from 1 to"),
        (GOOD.replace('Columns="2"', 'Columns="3"'), r"needs \(1, 2\)"),
        (GOOD.replace('NetDepth="1"', 'NetDepth="2"'), "NetDepth=2, but holds 1"),
        (GOOD.replace('VarIndex="1"', 'VarIndex="0"'), "VarIndex"),
        (make.document([DENSE], (1, 1, 2), variables="abc"), "need 2 variables"),
        (make.document([DENSE], (1, 1, 2), classes="abc"), "need 2 classes"),
        (make.document([DENSE], (9999, 9999, 9999), variables="a"), "the limit is"),
        (images(make.conv(KERNEL, [0, 0], padding=(10**6, 10**6))), "padded input.*limit"),
        (images(make.conv(KERNEL, [0, 0], padding=(2000, 2000))), "its output.*limit"),
        (images(make.conv(KERNEL, [0, 0], stride=(2, 2))), "whole number of times"),
        (images(make.conv(np.ones((1, 1, 601, 1)), [0], padding=(300, 0))), "widths add up"),
        (images(make.conv(np.ones((1, 1, 9, 9)), [0], padding=(2000, 2000))), "values at once"),
        (images(make.conv(KERNEL, [0, 0]), make.batch_norm(np.ones((4, 2)))), "by channel"),
        (make.document([make.batch_norm(-np.ones((4, 1)))], (1, 1, 1)), "negative"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=f"cannot read .*net.xml: .*{message}"):
        read(text, None)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_ELEMENTS"])
def test_limits_of_the_file(read, monkeypatch, limit):
    monkeypatch.setattr(_xml, limit, 10)
    with pytest.raises(ValueError, match="the limit"):
        read(GOOD)
