"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.cli._config._schema import DenseConfig, OptimizerConfig
from lpjax.cli._mesh import split_cpu
from lpjax.cli._predict._loaded import Loaded

__all__ = ["DenseConfig", "Loaded", "OptimizerConfig", "split_cpu"]
