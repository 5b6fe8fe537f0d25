import functools

import pytest
from jax.interpreters import mlir

from lpjax.solvers._autodiff import primitive
from lpjax.solvers._programs import caching


@pytest.fixture(scope="class")
def accelerator():
    """The CPU runs the programs that an accelerator would get."""

    def lower_as(is_cpu):
        rule = mlir.lower_fun(functools.partial(primitive._lowered, is_cpu))
        mlir.register_lowering(primitive.loop_p, rule, platform="cpu")
        caching._compiled.cache_clear()

    lower_as(False)
    yield
    lower_as(True)
