"""A recording as a DataFrame."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require, timezones
from cosimgym_env.results.recording import FORMAT, METADATA

if TYPE_CHECKING:
    import pandas as pd


def load_recording(path: str | os.PathLike[str]) -> "pd.DataFrame":
    """Read the steps that envs have recorded with `record=path`.

    An env may still be running. Its last steps are then missing, until it writes them or is closed.

    Args:
        path: The folder that was given as `record`, the folder of one env in it, or one of its files.

    Returns:
        A row for each step, under the time at which it began. Episodes may cover the same times, so a time
            can repeat. The column `env` tells the envs apart, and `attrs["units"]` has the columns' units.

    Raises:
        CosimError: There is no recording, a file is damaged or of a later release, or the recordings differ
            in their units or time zone.
    """
    import pandas as pd

    frames, zones = [], set()
    units: dict[str, str | None] = {}
    for env, _, file in _parts(Path(path).expanduser()):
        frame, about = _read(file)
        frame.insert(0, "env", env)
        frames.append(frame)
        zones.add(about["timezone"])
        for name in frame:
            stated = about["units"].get(name)
            if units.setdefault(name, stated) != stated:
                raise _cannot_join(path, file, f"units of '{name}'")
        if len(zones) > 1:
            raise _cannot_join(path, file, "time zone")
    frame = pd.concat(frames).set_index("time")
    if zone := timezones.zone(zones.pop()):
        frame = frame.tz_convert(zone)
    frame.attrs["units"] = {name: each for name, each in units.items() if each}
    return frame


def _cannot_join(path: str | os.PathLike[str], file: Path, difference: str) -> CosimError:
    return CosimError(
        f"The recordings in {path} differ in the {difference}. "
        f"Load them one by one, as in load_recording({str(file.parent)!r})."
    )


def _parts(path: Path) -> list[tuple[int, int, Path]]:
    """The files in order, each after the numbers of its env and its part."""
    files = [path] if path.is_file() else [*path.glob("part-*.parquet"), *path.glob("env-*/part-*.parquet")]
    if not files:
        raise CosimError(f"There is no recording in {path}. An env writes its last rows when it is closed.")
    return sorted((_number(file.absolute().parent.name), _number(file.stem), file) for file in files)


def _number(name: str) -> int:
    found = re.fullmatch(r"(?:env|part)-(\d+)", name)
    return int(found[1]) if found else 0


def _read(file: Path) -> tuple["pd.DataFrame", dict[str, Any]]:
    try:
        with require("pyarrow.parquet", "parquet").ParquetFile(file) as opened:
            table = opened.read()
    except (OSError, ValueError) as error:
        raise CosimError(f"Cannot read {file}: {error} Move it away to load the rest.") from error
    if METADATA not in (table.schema.metadata or {}):
        raise CosimError(f"{file} is not a recording of CosimGym-v0. Read it with pandas.read_parquet.")
    about = json.loads(table.schema.metadata[METADATA])
    if about["format"] > FORMAT:
        raise CosimError(
            f"{file} has the format {about['format']}, and this release reads formats up to {FORMAT}. "
            "Upgrade cosimgym-env."
        )
    return table.to_pandas(), about
