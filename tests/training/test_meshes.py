"""Layers by data: what each device holds, what is communicated, and that results do not change."""

import contextlib
import dataclasses
import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

from lpjax import MGRIT, Serial
from lpjax.layers import BatchNorm, Classifier, Dense, DenseStep, Dropout
from lpjax.models import ResNet, Sequential, Stack
from lpjax.training import Run, evaluate, load_params, train
from lpjax.training._evaluate import _means
from lpjax.training._feed import sent
from lpjax.training._objective import Recipe
from lpjax.training._placement import Placement
from lpjax.training._state import Start
from lpjax.training._stepper import Stepper
from lpjax.training._task import Labels, Task
from lpjax.training._update import make_update

DEPTH, WIDTH, BATCH = 512, 48, 20
RESNET = ResNet(Dense(WIDTH, "tanh"), DenseStep("tanh"), Classifier(5), DEPTH, 2.0)
ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.01))


def mesh_of(data, layers):
    return Mesh(np.array(jax.devices()[: data * layers]).reshape(data, layers), ("data", "layers"))


def cycles(mesh):
    return MGRIT(levels=2, max_iterations=1, rtol=0, on_failure="ignore", mesh=mesh)


def normalised(width, depth):
    block = Sequential(Dense(width, "tanh"), BatchNorm(), Dropout(keep=0.9))
    return Sequential(Dense(width), Stack(block, depth, 1.0), Dense(5))


def placed(tree, layout):
    return jax.tree.map(
        lambda x, s: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s), tree, layout
    )


def abstract_arguments(model, placement):
    state = Start(model, ADAM, (2,)).shapes()
    batch = np.zeros((BATCH, 2), np.float32), Labels(np.zeros(BATCH, np.int32))
    if placement.mesh is not None:
        batch = jax.device_put(batch, jax.NamedSharding(placement.mesh, PartitionSpec("data")))
    return placed(state, placement.layout(state)), *batch


def compiled_update(model, solver, warm_start=False):
    placement = Placement.of(solver)
    update = make_update(Recipe(model, ADAM, Task(), solver, solver, warm_start, 1e-3, 1e-3))
    state, *batch = abstract_arguments(model, placement)
    if warm_start:
        state = update.eval_shape(state, *batch)[0]
        state = placed(state, placement.layout(state))
    return update.lower(state, *batch).compile()


def compiled_validation(params, batch):
    solver = Placement.holding(params, lambda: None).exact_solver()
    return _means.lower(RESNET, Task(), solver, (params, {}), tuple(batch)).compile()


def bytes_on_a_device(program):
    memory = program.memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes


def whole_stacks(program):
    """The shapes in one device's program that span all layers or C-points, as a gather's do."""
    shapes = {
        tuple(map(int, dims.split(",")))
        for dims in re.findall(r"\b[fsu]\d+\[([\d,]+)\]", program.as_text())
    }
    spans = {DEPTH - 1, DEPTH, DEPTH + 1, DEPTH // 4}
    return {shape for shape in shapes if shape[0] in spans and math.prod(shape[1:]) >= WIDTH}


@pytest.mark.parametrize(
    ("model", "solver_on", "warm_start"),
    [(RESNET, cycles, True), (normalised(WIDTH, DEPTH), lambda mesh: Serial(mesh=mesh), False)],
    ids=["resnet", "statistics"],
)
def test_eight_devices_each_hold_a_sixth_and_gather_no_stack(model, solver_on, warm_start):
    one, eight = (
        compiled_update(model, solver_on(mesh), warm_start) for mesh in (None, mesh_of(1, 8))
    )
    assert whole_stacks(one) and not whole_stacks(eight)
    assert bytes_on_a_device(eight) <= bytes_on_a_device(one) / 6


def test_validation_gathers_no_stack():
    state, *batch = abstract_arguments(RESNET, Placement.of(cycles(mesh_of(1, 8))))
    assert not whole_stacks(compiled_validation(state.params, batch))


def test_two_axes_give_the_result_of_one_device(dataset):
    model = normalised(4, 16)
    params = jax.jit(lambda: model.init(jax.random.key(0), (2,), jnp.float64))()

    def run(mesh):
        options = {"steps": 3, "batch_size": 10, "params": params, "progress": False}
        return train(model, dataset, optax.sgd(0.1), solver=cycles(mesh), **options)

    one, four = run(None), run(mesh_of(2, 2))
    for tree in ("params", "state"):
        pair = jax.device_get([getattr(trained, tree) for trained in (four, one)])
        chex.assert_trees_all_close(*pair, rtol=0, atol=1e-10)
        for path, leaf in jax.tree.leaves_with_path(getattr(four, tree)):
            is_layered = "layers" in jax.tree_util.keystr(path)
            assert leaf.sharding.spec == PartitionSpec(*["layers"] * is_layered)
    assert four.history[-1].validation_loss == pytest.approx(one.history[-1].validation_loss, 1e-10)


def test_batches_and_warm_starts_are_split_over_the_data_axis(model, dataset):
    solver = cycles(mesh_of(2, 4))
    placement = Placement.of(solver)
    batch = sent(dataset.train, placement)
    assert [x.addressable_shards[0].data.shape for x in jax.tree.leaves(batch)] == [(20, 2), (20,)]
    update = make_update(Recipe(model, ADAM, Task(), solver, solver, warm_start=True))
    state, _ = update(Start(model, ADAM, (2,)).build(placement), *batch)
    shapes = {x.addressable_shards[0].data.shape for x in jax.tree.leaves(state.warm_start)}
    assert shapes == {(20, 4), (2, 20, 4)}
    with pytest.raises(ValueError, match=r"batch of 7 .* 2 devices of the axis 'data'"):
        train(model, dataset, ADAM, steps=1, batch_size=7, solver=solver)


def test_a_depth_that_no_dimension_helps_to_divide_is_still_split_by_layer(dataset):
    solver = Serial(mesh=mesh_of(1, 7))
    placement, recipe = Placement.of(solver), Recipe(RESNET, ADAM, Task(), solver, solver)
    batch = sent(dataset.train.take(slice(BATCH)), placement)
    stepper = Stepper(recipe, Start(RESNET, ADAM, (2,)).build(placement), iter([batch]), 1, None)
    update = stepper._update.lower(stepper.state, *batch).compile()
    assert not whole_stacks(update)
    assert bytes_on_a_device(update) <= bytes_on_a_device(compiled_update(RESNET, Serial())) / 5
    stepper.advance()
    params = stepper.state.params
    shards = {x.addressable_shards[0].data.shape for x in jax.tree.leaves(params["layers"])}
    assert shards == {(74, WIDTH, WIDTH), (74, WIDTH)}
    assert not whole_stacks(compiled_validation(params, batch))


@pytest.mark.filterwarnings("error")
def test_uneven_depths_train_save_and_resume_as_on_one_device(dataset, tmp_path):
    model = normalised(4, 19)
    params = jax.jit(lambda: model.init(jax.random.key(0), (2,), jnp.float64))()

    def run(mesh, steps, folder):
        options = {"batch_size": 10, "params": params, "progress": False, "warm_start": True}
        options |= {"solver": MGRIT(levels=2, mesh=mesh), "run": Run(folder, resume=True)}
        return train(model, dataset, optax.sgd(0.1, 0.9), steps=steps, **options)

    one = run(None, 4, tmp_path / "one")
    run(mesh_of(1, 3), 2, tmp_path / "uneven")
    four = run(mesh_of(2, 2), 4, tmp_path / "uneven")
    found = jax.device_get((four.params, load_params(tmp_path / "uneven"), four.state))
    expected = jax.device_get((one.params, one.params, one.state))
    chex.assert_trees_all_close(found, expected, rtol=0, atol=1e-10)
    assert four.history[-1].validation_loss == pytest.approx(one.history[-1].validation_loss, 1e-10)
    stacked = [x for x in jax.tree.leaves(four.params) if x.shape[0] == 19]
    assert stacked and all(2 * x.addressable_shards[0].data.size == x.size for x in stacked)


@pytest.mark.parametrize("as_context", [False, True])
def test_the_default_of_make_mesh_trains_as_one_device_does(model, dataset, as_context):
    model, mesh = dataclasses.replace(model, depth=7), jax.make_mesh((2, 2), ("data", "layers"))
    params = jax.device_get(model.init(jax.random.key(0), (2,), jnp.float64))
    options = {"steps": 2, "params": params, "progress": False}
    expected = train(model, dataset, optax.sgd(0.1), solver=Serial(), **options).params
    with jax.set_mesh(mesh) if as_context else contextlib.nullcontext():
        found, history = train(model, dataset, optax.sgd(0.1), solver=Serial(mesh=mesh), **options)
        score = evaluate(model, found, dataset.validation)
    assert score.loss == pytest.approx(history[-1].validation_loss, 1e-10)
    chex.assert_trees_all_close(*jax.device_get((found, expected)), rtol=0, atol=1e-10)
