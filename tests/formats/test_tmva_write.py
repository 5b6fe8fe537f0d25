import dataclasses
import os

import jax
import numpy as np
import pytest
from defusedxml import ElementTree
from numpy.testing import assert_allclose, assert_array_equal

from lpjax import layers
from lpjax.cli import main
from lpjax.formats import TMVANetwork, TMVANormalize, read_tmva, write_tmva
from lpjax.layers import BatchNorm, Conv, Dense, Dropout, Flatten, MaxPool, Reshape
from lpjax.models import Node, Sequential
from tests.formats import tmva_files

RNG = np.random.default_rng(0)


def network(shape, *parts, dtype=np.float64, **options):
    model = Sequential(*parts)
    shapes = jax.eval_shape(lambda: (model.init(jax.random.key(0), shape), model.init_state(shape)))
    params = jax.tree.map(lambda x: RNG.normal(size=x.shape).astype(dtype), shapes[0])
    state = jax.tree.map(lambda x: RNG.uniform(0.5, 2, x.shape).astype(dtype), shapes[1])
    return TMVANetwork(model, params, state, shape, **options)


def assert_same(actual, expected):
    for field in dataclasses.fields(TMVANetwork):
        a, b = getattr(actual, field.name), getattr(expected, field.name)
        if field.name in ("params", "state"):
            jax.tree.map(lambda x, y: assert_array_equal(x, y, strict=True), a, b)
        elif b or field.name != "attributes":
            assert a == b


@tmva_files.needs_samples
@pytest.mark.parametrize("name", tmva_files.NAMES)
def test_roots_files_come_back_with_the_same_layers_and_attributes(name, tmp_path):
    original, copy = tmva_files.SAMPLES / f"{name}.xml", tmp_path / "copy.xml"
    write_tmva(copy, read_tmva(original))
    assert_same(read_tmva(copy), read_tmva(original))

    def outline(path):
        root = ElementTree.parse(path).getroot()
        parts = (part for part in root if part.tag not in ("GeneralInfo", "Options"))
        return [(item.tag, sorted(item.attrib)) for part in parts for item in part.iter()]

    assert outline(copy) == outline(original)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_and_names_come_back_exactly(dtype, tmp_path):
    scaling = TMVANormalize({"a<b": (0.1, 1 / 3)}, {"é": (-2.0, 1e-7)}, offset=False)
    names = {"variables": ("a<b", "c & d"), "targets": ("é",), "spectators": ("run",)}
    parts = Dense(50, "gaussian"), Dense(1)
    written = network((2,), *parts, dtype=dtype, transforms=(scaling,), **names)
    written.params["dense_0"]["b"][:2] = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    with jax.enable_x64(False):
        write_tmva(tmp_path / "net.xml", written)
        assert_same(read_tmva(tmp_path / "net.xml"), written)


# The expression, label and internal name that ROOT 6.40 makes of each name.
SPELLED = {
    "jet pt": ("jetpt", "jetpt", "jetpt"),
    "s := a + b": ("a+b", "s", "s"),
    "a:=b:=c": ("b:=c", "a", "a"),
    "x::v[0]*p.t/(1-é)": ("x::v[0]*p.t/(1-é)", "x::v[0]*p.t/(1-é)", "x_v_0__T_p.t_D__1_M_é_"),
}


def spellings(path, place):
    found = ElementTree.parse(path).iterfind(place)
    return [tuple(map(item.get, ("Expression", "Label", "Internal"))) for item in found]


@pytest.mark.parametrize("from_an_earlier_file", [False, True])
def test_names_are_spelled_as_by_root_and_come_back(from_an_earlier_file, tmp_path):
    kinds, path = ("Variable", "Target", "Spectator"), tmp_path / "net.xml"
    ranges = {name: (0.0, i + 1.0) for i, name in enumerate(SPELLED)}
    options = {f"{kind.lower()}s": tuple(SPELLED) for kind in kinds}
    if from_an_earlier_file:
        options["attributes"] = {
            (kind, name): {"Expression": name, "Label": name} for kind in kinds for name in SPELLED
        }
    own = network((4,), Dense(4), transforms=(TMVANormalize(ranges, ranges),), **options)
    written = own
    for _ in range(2):
        write_tmva(path, written)
        for kind in kinds:
            assert spellings(path, f"{kind}s/{kind}") == [*SPELLED.values()]
        selected = spellings(path, ".//Selection/Input/Input")
        assert selected == 2 * [(*spelled[:2], None) for spelled in SPELLED.values()]
        written = read_tmva(path)
        assert_same(written, dataclasses.replace(own, attributes={}))


@pytest.mark.parametrize("header", ["s := a + b,jet pt", "a+b,jetpt", "s,jetpt"])
def test_predict_finds_a_column_by_any_spelling(header, tmp_path, capsys):
    own = network((2,), Dense(1), variables=("jet pt", "s := a + b"), targets=("y",))
    write_tmva(tmp_path / "net.xml", own)
    (tmp_path / "rows.csv").write_text(f"{header}\n1,2\n")
    assert main(["predict", str(tmp_path / "net.xml"), str(tmp_path / "rows.csv")]) == 0
    assert_allclose(float(capsys.readouterr().out.split()[1]), own.predict([[2, 1]])[0, 0], 1e-6)


@pytest.mark.parametrize("names", [("a b", "ab"), ("x := a", "x := b"), ("a", "y := a")])
def test_names_that_root_would_confuse_are_refused(names, tmp_path):
    with pytest.raises(
        ValueError, match=f"cannot tell the variables {names[0]!r} and {names[1]!r}"
    ):
        write_tmva(tmp_path / "net.xml", network((2,), Dense(1), variables=names))


@pytest.mark.parametrize(
    ("shape", "parts"),
    [
        (
            (4, 6, 2),
            [Conv(3), layers.relu, MaxPool(2, 2), layers.tanh, Dropout(keep=0.5), Flatten(),
             BatchNorm(fuse_relu=True), Dense(3), layers.softmax],
        ),
        (
            (12,),
            [Reshape((3, 2, 2), "chw"), Conv(2, (3, 1), (2, 1), padding=(1, 0)),
             Sequential(Dense(4, jax.nn.relu), BatchNorm(use_scale_shift=False), layers.sigmoid),
             Node("a", Dense(4)), Node("b", Dense(4), share="a")],
        ),
    ],
)  # fmt: skip
def test_a_users_own_network_computes_the_same_after_writing(shape, parts, tmp_path):
    own, x = network(shape, *parts), RNG.normal(size=(3, *shape))
    write_tmva(tmp_path / "net.xml", own)
    expected, _ = jax.jit(own.model.run)(own.params, own.state, x)
    rows = np.moveaxis(x, -1, 1).reshape(3, -1)
    assert_allclose(read_tmva(tmp_path / "net.xml").predict(rows), expected, 1e-11, 1e-13)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([layers.AvgPool(2, 2)], "layer 'avg_pool_0': TMVA has only"),
        ([Dense(2, "softplus")], "no activation 'softplus'"),
        ([Conv(2, groups=2)], "no groups"),
        ([Conv(2, 2)], "equal padding"),
        ([MaxPool(3, 2)], "cover the image"),
        ([Conv(2), BatchNorm()], "channel by channel"),
        ([Reshape((2, 4, 4)), Conv(1)], 'order="chw"'),
        ([Dropout(keep=0.5, inverted=False)], "inverted"),
        ([layers.softmax, Dense(2)], "softmax at the end"),
    ],
)
def test_what_tmva_lacks_is_refused(parts, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_tmva(tmp_path / "net.xml", network((4, 4, 2), *parts))
    assert not list(tmp_path.iterdir())


def test_a_last_sigmoid_activation_becomes_the_output_function(tmp_path):
    own, x = network((2,), Dense(1, "sigmoid")), RNG.normal(size=(3, 2))
    write_tmva(tmp_path / "net.xml", own)
    back, p = read_tmva(tmp_path / "net.xml"), own.params["dense_0"]
    assert back.output == "sigmoid"
    assert_allclose(back.predict(x), 1 / (1 + np.exp(-x @ p["w"] - p["b"])), 1e-12)


def test_a_softmax_of_one_output_and_weights_of_another_width_are_refused(tmp_path):
    with pytest.raises(ValueError, match="always 1"):
        network((2,), Dense(1), output="softmax")
    with pytest.raises(ValueError, match="always 1"):
        write_tmva(tmp_path / "net.xml", network((2,), Dense(1), layers.softmax))
    wrong = dataclasses.replace(network((2,), Dense(2)), params=network((2,), Dense(5)).params)
    with pytest.raises(ValueError, match="output_shape is"):
        wrong.predict(np.ones((1, 2)))
    with pytest.raises(ValueError, match="need 5 classes"):
        write_tmva(tmp_path / "net.xml", wrong)


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    path, good, bad = tmp_path / "net.xml", network((2,), Dense(1)), network((2,), Dense(1))
    path.write_text("old")
    bad.params["dense_0"]["w"][0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        write_tmva(path, bad)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*net\.xml"):
        write_tmva(path, good)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
