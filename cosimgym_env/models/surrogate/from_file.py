"""The model that a scenario names as `surrogate`."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from cosimgym_env.errors import CosimError, ParameterError, check_file
from cosimgym_env.model_api import Setting
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.models.surrogate.model import Surrogate


@dataclass(kw_only=True)
class SurrogateFromFile(Surrogate):
    """A quick stand-in for another federate, with the same ports, from a file that `cosimgym fit` wrote.

    With an `uncertainty` of 1, each episode draws its gains, a lasting error and its start, as far as the
    errors on held-out days suggest. With `reads_sources`, it has an input for each source that it was fitted
    with, and does not replay that.
    """

    path: Path
    fit: Fit = field(init=False, repr=False)
    wanted: tuple[str, ...] = field(default=(), init=False, repr=False)

    def prepare(self, setting: Setting) -> None:
        check_file(self.path)
        status = self.path.stat()
        try:
            self.fit = _read(self.path, version=(status.st_mtime_ns, status.st_size))
        except CosimError as error:
            raise ParameterError("path", str(error)) from None
        super().prepare(setting)


@lru_cache(maxsize=16)
def _read(path: Path, version: tuple[int, int]) -> Fit:
    return Fit.read(path)
