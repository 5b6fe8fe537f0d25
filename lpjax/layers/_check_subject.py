"""What `check_gradients` differentiates, given a function, a layer or a model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from lpjax.layers._arguments import is_float
from lpjax.layers._protocols import StatefulLayer


def as_function(subject: Any, args: Any, seed: int, train: bool) -> tuple[Any, Any, list[bool]]:
    """Return a function, its arguments, and whether each of their leaves should get a gradient."""
    if not isinstance(subject, StatefulLayer):
        function = subject if callable(subject) else getattr(subject, "apply", subject)
        if not callable(function):
            raise TypeError(f"expected a function or a layer, got {type(function).__name__}")
        return function, args, _marked(args, True)
    if len(args) not in (2, 3):
        raise TypeError("a layer is checked with the arguments params, x or params, state, x")
    model: Any = subject
    params, x = args[0], args[-1]
    shape = jax.tree.map(lambda x: x.shape[1:], x)
    state = args[1] if len(args) == 3 else model.init_state(shape, jnp.float64)
    has_costs = bool(getattr(model, "costs", None))

    def run(params: Any, x: Any) -> Any:
        methods = (model.run, model.objective) if has_costs else (model.run,)
        return [f(params, state, x, train=train, key=jax.random.key(seed))[0] for f in methods]

    free = model.trainable(params) if hasattr(model, "trainable") else _marked(params, True)
    inputs = _not_targets(model, x) if has_costs else _marked(x, True)
    return run, (params, x), jax.tree.leaves((free, inputs))


def _not_targets(graph: Any, x: Any) -> list[list[bool]]:
    read = {name for node in graph.nodes if node.name in graph.costs for name in node.inputs}
    values = x if len(graph.inputs) > 1 else [x]
    # A wrong number of inputs is for the graph to report.
    pairs = zip(graph.inputs, values, strict=False)
    return [_marked(value, item.name not in read) for item, value in pairs]


def _marked(tree: Any, mark: bool) -> list[bool]:
    return [mark] * len(jax.tree.leaves(tree))


def rounds_arrays(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether `function` casts an array from float64 to a narrower float, however deep inside."""

    def rounds(program: Any) -> bool:
        for equation in getattr(getattr(program, "jaxpr", program), "eqns", ()):
            if equation.primitive.name == "convert_element_type":
                old, new = equation.invars[0].aval, equation.outvars[0].aval
                is_data = old.ndim and not old.weak_type
                if is_data and is_float(new) and old.dtype == jnp.float64 != new.dtype:
                    return True
            if any(map(rounds, jax.tree.leaves(list(equation.params.values())))):
                return True
        return False

    return rounds(jax.make_jaxpr(function)(argument))
