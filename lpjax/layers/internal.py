"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.layers._arguments import is_float, widen
from lpjax.layers._integrators import Field, StepFunction
from lpjax.layers._names import Keys, biases, children, key_of, leaf_keys, own_name, unboxed
from lpjax.layers._protocols import Params, Shape
from lpjax.layers._sliding import Sliding

__all__ = [
    "Field",
    "Keys",
    "Params",
    "Shape",
    "Sliding",
    "StepFunction",
    "biases",
    "children",
    "is_float",
    "key_of",
    "leaf_keys",
    "own_name",
    "unboxed",
    "widen",
]
