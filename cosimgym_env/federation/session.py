"""Keeps a federation running for its owner: started late, rebuilt when needed, and never left behind."""

import weakref

from cosimgym_env.federation.federation import Federation
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.wiring import Wiring
from cosimgym_env.runners.episodes import EpisodeStarts


class Session:
    """The federations that one env has in turn. Dropping the session closes the current one."""

    def __init__(self, compiled: CompiledScenario, wiring: Wiring) -> None:
        self._compiled, self._wiring = compiled, wiring
        self._logged: set[str] = set()
        self._finalizer: weakref.finalize[[], Session] | None = None
        self.federation: Federation | None = None

    def begin(self, episodes: EpisodeStarts) -> Federation:
        """Start the episodes of the masked copies, in a new federation if the current one cannot."""
        if self.federation is None or not self.is_warm() or self.federation.should_rebuild_for(episodes):
            self.close()
            self.federation = Federation(self._compiled, self._wiring, self._logged)
            self._finalizer = weakref.finalize(self, self.federation.close)
            self._finalizer.atexit = False  # federation.py has a hook for that, which runs in time
        self.federation.begin(episodes)
        return self.federation

    def is_ready(self) -> bool:
        return self.federation is not None and self.federation.is_ready

    def is_warm(self) -> bool:
        """Whether the federation can begin an episode without being rebuilt."""
        return self.is_ready() and not self._wiring.cold

    def close(self) -> None:
        if self.federation and self._finalizer:
            self.federation.close()
            self._finalizer.detach()
        self.federation = None
