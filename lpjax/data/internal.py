"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax.data._array_files import INPUT_NAMES, check_numbers, holds_arrays, read_array
from lpjax.data._changes import check_unchanged
from lpjax.data._decode import decode
from lpjax.data._encoding import numbered
from lpjax.data._limits import check_fits, host_memory
from lpjax.data._tables._dataset import EncodedTable
from lpjax.data._tables._read import read_expecting
from lpjax.data._tables._totals import check_no_total_by_name

__all__ = [
    "INPUT_NAMES",
    "EncodedTable",
    "check_fits",
    "check_no_total_by_name",
    "check_numbers",
    "check_unchanged",
    "decode",
    "holds_arrays",
    "host_memory",
    "numbered",
    "read_array",
    "read_expecting",
]
