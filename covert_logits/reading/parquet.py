"""A Parquet file's rows."""

import re
from collections.abc import Iterator, Sequence

from ..extras import needs
from .columns import column_for

_TEXTUAL = re.compile(r"string|list<\w+: u?int")  # in a type's description


def batches(source: str | bytes, wanted: Sequence[str] | None) -> Iterator[list[object]]:
    """Records with the wanted column alone, or else with all that could hold text."""
    with needs("documents"):
        import pyarrow
        import pyarrow.parquet
    opened = pyarrow.BufferReader(source) if isinstance(source, bytes) else source
    with pyarrow.parquet.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False) as file:
        schema = file.schema_arrow
        name = wanted and column_for(schema.names, wanted)
        names = [name] if name else [one.name for one in schema if _TEXTUAL.search(str(one.type))]
        for batch in file.iter_batches(64, columns=names, use_threads=False):
            yield batch.to_pylist()
