"""Dictionary-encoded columns, grouping and threads. Built-in plugins may import these names."""

from wum.columnar.arrays import GAP_ID, to_id_array, to_list_series
from wum.columnar.lines import PADDING, decode_joined, join_spans

__all__ = ["GAP_ID", "PADDING", "decode_joined", "join_spans", "to_id_array", "to_list_series"]
