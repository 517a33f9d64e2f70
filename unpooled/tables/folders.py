"""A folder of Parquet files as one table, as Spark, Dask, DuckDB and pandas write it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from unpooled.errors import DataError
from unpooled.source import files_of
from unpooled.tables.table import NO_ROWS


class Share(NamedTuple):
    """Some or all of a folder's files, with the column types of all."""

    folder: Path
    rows: dict[Path, int]  # by file; none is empty
    schema: pa.Schema

    @classmethod
    def of(cls, folder: Path) -> "Share":
        if (folder / "_delta_log").exists():
            raise DataError("A Delta table's files hold deleted rows too. Export it as Parquet.")
        files, rows, schemas = files_of(folder), {}, []
        for file in files:
            with file.open("rb") as opened:
                if opened.read(4) != b"PAR1":
                    raise DataError(
                        "The folder holds a file that is not Parquet. Move it, or name one file.",
                        detail=str(file),
                    )
        dataset = _dataset(folder, files, None)
        for file, fragment in zip(files, dataset.get_fragments(), strict=True):
            if count := fragment.metadata.num_rows:
                rows[file] = count
                schemas.append(_plain(fragment.physical_schema))
        if not rows:
            raise DataError(NO_ROWS)
        advice = "Write all its files with one schema."
        for file, schema in zip(rows, schemas, strict=True):
            if odd := sorted(set(schema.names) ^ set(schemas[0].names)):
                raise DataError(  # the silo's config may hide that column from jobs
                    f"Only some files have one of the columns. {advice}", detail=f"{file}: {odd}"
                )
        # Subfolders named like year=2024 give further columns.
        stored = set(next(dataset.get_fragments()).physical_schema.names)
        named = [field for field in dataset.schema if field.name not in stored]
        try:
            schema = pa.unify_schemas([*schemas, pa.schema(named)], promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"A column's type differs between files. {advice}", detail=str(error)
            ) from None
        return cls(folder, rows, schema)

    def split(self, most: int) -> list["Share"]:
        """Into shares of about as many rows each."""
        shares: list[dict[Path, int]] = [{} for _ in range(min(most, len(self.rows)))]
        totals = [0] * len(shares)
        for file in sorted(self.rows, key=lambda file: -self.rows[file]):
            least = totals.index(min(totals))
            shares[least][file] = self.rows[file]
            totals[least] += self.rows[file]
        return [self._replace(rows=dict(sorted(share.items()))) for share in shares]

    def fetch(self, places: list[int]) -> Iterator[pa.ChunkedArray]:
        """A few columns at a time, so that the table is never in memory twice."""
        dataset = _dataset(self.folder, list(self.rows), self.schema)
        names, step = self.schema.names, max(1, len(places) // 16)
        for first in range(0, len(places), step):
            wanted = [names[place] for place in places[first : first + step]]
            yield from dataset.to_table(wanted).columns


def _dataset(folder: Path, files: list[Path], schema: pa.Schema | None) -> Any:
    import pyarrow.dataset  # slow to import

    paths = [str(file) for file in files]
    return pyarrow.dataset.dataset(
        paths, schema, "parquet", partitioning="hive", partition_base_dir=str(folder)
    )


def _plain(schema: pa.Schema) -> pa.Schema:
    """Without what differs from file to file of one table: dictionaries and row numbers."""
    return pa.schema(
        (field.name, field.type.value_type if pa.types.is_dictionary(field.type) else field.type)
        for field in schema
        if not field.name.startswith(("__index_level_", "__null_dask_index__"))
    )
