"""A Parquet file or another data frame, with its index if that is more than a count of the rows."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cosimgym_env.datafiles.reading.sheet import SAMPLE_ROWS, Cells, Chunk, Sheet
from cosimgym_env.datafiles.table import ReadOptions
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import require

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_ROWS = 20_000


def read_parquet(path: Path, options: ReadOptions) -> Sheet:
    import pandas as pd

    require("pyarrow", "parquet")
    options.refuse(["encoding", "separator", "header_row", "sheet"], path.name)
    try:
        frame = pd.read_parquet(path)
    except ValueError as error:
        raise ParameterError("path", f"{path.name} is not a valid Parquet file: {error}") from error
    return to_sheet(frame, path.name)


def to_sheet(frame: "pd.DataFrame", name: str) -> Sheet:
    is_counter = frame.index.name is None and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=is_counter, allow_duplicates=True)

    def chunks(numeric: Collection[int]) -> Iterator[Chunk]:
        first, size = 0, SAMPLE_ROWS
        while len(part := frame.iloc[first : first + size]):
            yield Chunk(np.arange(len(part)) + first + 1, [_to_cells(cells) for _, cells in part.items()])
            first, size = first + size, _CHUNK_ROWS

    return Sheet(name, [str(header) for header in frame.columns], chunks)


def _to_cells(series: "pd.Series") -> Cells:
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    return series.astype(str).where(series.notna(), "").tolist()
