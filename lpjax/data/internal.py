"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.data._changes import check_unchanged
from lpjax.data._decode import decode
from lpjax.data._encoding import EncodedTable, numbered, standardized
from lpjax.data._inputs import read_inputs, warn_if_far
from lpjax.data._limits import check_fits, host_memory

__all__ = [
    "EncodedTable",
    "check_fits",
    "check_unchanged",
    "decode",
    "host_memory",
    "numbered",
    "read_inputs",
    "standardized",
    "warn_if_far",
]
