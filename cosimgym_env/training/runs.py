"""The folder of a training run: its scenario, its facts, its learning curve and its checkpoints."""

import io
import json
import logging
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api import require
from cosimgym_env.passwords import public
from cosimgym_env.scenario.load import BUNDLED, Loaded, bundled_folder
from cosimgym_env.scenario.migrations import migrated_training
from cosimgym_env.scenario.writer import to_yaml
from cosimgym_env.training.validation import Validation
from cosimgym_env.whole_files import DRAFT, replacing

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("cosimgym_env")

FORMAT = 1
CHECKPOINTS = ("best", "last")
PLAIN_POLICY = (
    "was not saved by `cosimgym train`, so its observations and their normalisation are unknown. "
    "To evaluate a model of plain Stable-Baselines3, load it in a Python file, and pass it with "
    "--policy FILE.py:NAME."
)
_FACTS, _LOCK, _SURROGATES = "run.json", ".lock", "surrogates.json"
_CURVE = ("steps", "seconds", "train_return", "eval_return")
_HEADER = ",".join(_CURVE) + "\n"
_VALIDATION: TypeAdapter[Validation | None] = TypeAdapter(Validation | None)
_LIBRARIES = ("cosimgym-env", "helics", "gymnasium", "stable-baselines3", "torch", "numpy")


class RunFinished(CosimError):
    """The run has had all its steps or its time."""


class RunLocked(CosimError):
    """Another process trains the run."""


class Run:
    """The folder that `train` wrote. Training may still be under way. A run can be used as a path."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / _FACTS
        if self.folder.suffix == ".zip" and self.folder.is_file():
            if is_run(self.folder.parent) and self.folder.stem in CHECKPOINTS:
                raise CosimError(
                    f"{self.folder} is a checkpoint. Name its run, {self.folder.parent}, "
                    f"and choose it with --checkpoint {self.folder.stem}."
                )
            raise CosimError(f"{self.folder} {PLAIN_POLICY}")
        try:
            facts = json.loads(path.read_bytes())
            if facts["format"] != FORMAT:
                raise CosimError(f"{path} has format {facts['format']}, which needs a later cosimgym-env.")
            self.seed: int = facts["seed"]
            #: Those of Python, of this package and of its main libraries, when training began.
            self.versions: dict[str, str] = facts["versions"]
            #: Of the code and data files as training began. Earlier releases stored none.
            self.fingerprints: dict[str, str] = dict(facts.get("fingerprints", {}))
            #: The settings of the `training` block that the user did not write.
            self.derived: dict[str, Any] = migrated_training(facts.get("derived", {}))
            #: The `steps` and `starts` of the episodes that give `eval_return`. Version 0.1 stored none.
            self.validation = _VALIDATION.validate_python(facts.get("validation"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise CosimError(
                f"{self.folder} is not a run: {path} cannot be read ({error!r}). "
                "Name a folder that `cosimgym train` wrote."
            ) from None

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def name(self) -> str:
        """That of its folder. It labels the run in tables."""
        return self.folder.resolve().name

    @property
    def scenario(self) -> Path:
        """The scenario as it was trained on, with its overrides applied."""
        return self.folder / "scenario.yaml"

    @property
    def curve(self) -> "pd.DataFrame":
        """A row for each evaluation: the return while exploring, and that without on validation days."""
        import pandas as pd

        text = "".join([_HEADER, *_curve_rows(self)])
        types = dict.fromkeys(_CURVE, float) | {"steps": int}
        return pd.read_csv(io.StringIO(text), float_precision="round_trip", dtype=types)

    def checkpoint(self, which: str) -> Path:
        """The path of the checkpoint "best" or "last". It does not exist before the first evaluation."""
        if which not in CHECKPOINTS:
            raise CosimError(f"There is no checkpoint '{which}'. {suggest(which, CHECKPOINTS)}")
        return self.folder / f"{which}.zip"


def is_run(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / _FACTS).is_file()


def runs_in(folder: str | os.PathLike[str]) -> list[Run]:
    """The runs of a study's folder, by their seeds. Any other folder has none."""
    found = [Run(path) for path in Path(folder).glob("seed-*") if is_run(path)]
    return [] if is_run(folder) else sorted(found, key=lambda run: (run.seed, run.name))


@contextmanager
def new_run(
    loaded: Loaded,
    folder: str | os.PathLike[str] | None,
    fingerprints: Mapping[str, str],
    derived: Mapping[str, Any] | None = None,
) -> Iterator[Run]:
    """A new run, locked while the block lasts: in that folder, or else in one of its own under runs/."""
    seed, now, text = loaded.scenario.training.seed, datetime.now(UTC), resolved(loaded)
    if folder is None:
        name = re.sub(r"[^\w-]+", "_", loaded.name)[:80]
        folder = _new_folder(f"runs/{name}-{now.astimezone():%Y%m%d-%H%M%S}-seed{seed}")
    elif not (_claim(Path(folder)) or _has_nothing_to_lose(Path(folder))):
        raise CosimError(f"{folder} exists already. Name a new folder, or go on with a run by --resume.")
    facts = {
        "format": FORMAT,
        "seed": seed,
        "created": now.isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "fingerprints": dict(fingerprints),
        "derived": dict(derived or {}),
    }
    with locked(Path(folder)):
        for name, content in {"scenario.yaml": text, "curve.csv": _HEADER}.items():
            with replacing(Path(folder, name)) as draft:
                draft.write_text(content, "utf-8")
        Path(folder, _SURROGATES).unlink(missing_ok=True)  # of a run that never reached a checkpoint
        _write_facts(Path(folder), facts)
        yield Run(folder)


def surrogates_file(run: Run) -> Path:
    return run.folder / _SURROGATES


def store_validation(run: Run, validation: Validation) -> None:
    facts = json.loads((run.folder / _FACTS).read_bytes())
    _write_facts(run.folder, facts | {"validation": _VALIDATION.dump_python(validation, mode="json")})
    run.validation = validation


def _write_facts(folder: Path, facts: Mapping[str, Any]) -> None:
    with replacing(folder / _FACTS) as draft:
        draft.write_text(json.dumps(facts, indent=2) + "\n")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from training into the folder. The lock ends with this process."""
    locks = require("filelock", "train")
    try:
        held = locks.FileLock(folder / _LOCK, timeout=0).acquire()
    except locks.Timeout:
        raise RunLocked(f"{folder} is being trained by another process.") from None
    with held:
        yield


def copy_checkpoint(run: Run, source: str, target: str) -> None:
    with replacing(run.checkpoint(target)) as draft:
        shutil.copyfile(run.checkpoint(source), draft)


def update_scenario(run: Run, loaded: Loaded) -> None:
    with replacing(run.scenario) as draft:
        draft.write_text(resolved(loaded), "utf-8")


def extend_curve(run: Run, *row: Any) -> None:
    with (run.folder / "curve.csv").open("a") as file:
        file.write(",".join(map(str, row)) + "\n")


def cut_curve(run: Run, steps: int) -> None:
    """Keep the whole rows up to that step, so that a resumed run can add its own."""
    rows = [row for row in _curve_rows(run) if float(row.partition(",")[0]) <= steps]
    with replacing(run.folder / "curve.csv") as draft:
        draft.write_text("".join([_HEADER, *rows]))


def _curve_rows(run: Run) -> list[str]:
    """The lines of the curve that are whole. A full disk or a killed copy may have cut the file anywhere."""
    path = run.folder / "curve.csv"
    text = path.read_text("utf-8-sig", "replace") if path.exists() else ""
    header, *lines = text.splitlines(keepends=True) or [""]
    if header.endswith("\n") and header != _HEADER:
        raise CosimError(f"{path} does not begin with {_HEADER.strip()}. Restore the file, or delete it.")
    rows = [line for line in lines if _is_row(line)]
    if header != _HEADER or any(line.strip() and not _is_row(line) for line in lines):
        logger.warning("%s is cut or damaged. The learning curve has its %d whole rows.", path, len(rows))
    return rows


def _is_row(line: str) -> bool:
    try:
        steps, seconds, train_return, eval_return = line.split(",")
        numbers = [float(cell) for cell in (steps, seconds, train_return or "nan", eval_return)]
    except ValueError:
        return False
    return numbers[0].is_integer() and line.endswith("\n")


def _claim(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _has_nothing_to_lose(folder: Path) -> bool:
    """Whether the folder is empty, or is that of a run that was stopped before its first checkpoint."""
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir() if not path.name.startswith(DRAFT)}
    is_ours = not names or bool(names & {_LOCK, _FACTS})
    has_rows = "curve.csv" in names and (folder / "curve.csv").read_bytes().count(b"\n") > 1
    return is_ours and names <= {_LOCK, _FACTS, _SURROGATES, "scenario.yaml", "curve.csv"} and not has_rows


def _new_folder(stem: str) -> Path:
    candidates = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(filter(_claim, candidates))


def resolved(loaded: Loaded) -> str:
    """The scenario as a file that stands anywhere, and holds no password."""
    folder = BUNDLED if loaded.folder == bundled_folder() else str(loaded.folder.resolve())
    data = loaded.data | {"name": loaded.name, "folder": folder}
    if loaded.scenario.redis_url:
        data["redis_url"] = public(loaded.scenario.redis_url)
    return to_yaml(data)
