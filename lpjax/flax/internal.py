"""Names that serve lpjax's other packages, with no promise of stability."""

from lpjax.flax._switches import values as switch_values

__all__ = ["switch_values"]
