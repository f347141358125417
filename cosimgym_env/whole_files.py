"""Writes a file so that a full disk or a kill leaves it whole, or as it was before."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

#: How the name of a file begins that is still being written.
DRAFT = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the path's place only once it is whole. An `OSError` names the path."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device must stay what it is
        yield path
        return
    target = path.resolve()  # a link stays a link
    # Other processes may write the same file, and some writers choose their format by the suffix.
    draft = target.with_name(f"{DRAFT}{token_hex(4)}{path.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)
