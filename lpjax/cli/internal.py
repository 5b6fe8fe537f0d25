"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.cli._config._schema import DenseConfig, OptimizerConfig
from lpjax.cli._mesh import split_cpu

__all__ = ["DenseConfig", "OptimizerConfig", "split_cpu"]
