"""The small project that `cosimgym new` writes: the other files of this folder."""

from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.whole_files import replacing

_NAMES = ("scenario.yaml", "tower.py", "rewards.py", "rule.py")


def write_template(folder: Path) -> list[Path]:
    """Write a scenario, its model, reward and rule, and give their paths with the scenario's first.

    If any of them exists, nothing is written.
    """
    paths = [folder / name for name in _NAMES]
    if taken := [path.name for path in paths if path.exists() or path.is_symlink()]:
        raise CosimError(
            f"{folder} already has {', '.join(taken)}, so nothing was written; name a new folder"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as drafts:  # none takes its place unless all are whole
            for path in paths:
                drafts.enter_context(replacing(path)).write_bytes((files(__name__) / path.name).read_bytes())
    except OSError as error:
        raise CosimError(f"cannot write to {folder}: {error.strerror}; name another folder") from error
    return paths
