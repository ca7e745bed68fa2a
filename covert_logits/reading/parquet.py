"""A Parquet file's rows."""

from collections.abc import Iterator, Sequence

from ..extras import needs
from .columns import column_for


def batches(source: str | bytes, wanted: Sequence[str] | None) -> Iterator[list[object]]:
    """Records with the wanted column alone; or, if none is asked for, with all of them."""
    with needs("documents"):
        import pyarrow
        import pyarrow.parquet
    opened = pyarrow.BufferReader(source) if isinstance(source, bytes) else source
    with pyarrow.parquet.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False) as file:
        name = wanted and column_for(file.schema_arrow.names, wanted)
        for batch in file.iter_batches(64, columns=[name] if name else None, use_threads=False):
            yield batch.to_pylist()
