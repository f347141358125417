"""A child process whose death is explained, and of which nothing outlives its parent."""

import os
import shutil
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import TextIO

from cosimgym_env.errors import FederateError, shortened

_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
_LINES_KEPT, _LINE_LENGTH = 60, 300
_OUTPUT_DELAY = 0.3  # seconds for a dead child's last output to arrive, if a grandchild keeps the pipe open


class ProcessDied(FederateError):
    """A child process has ended, or no longer answers."""


class ChildProcess:
    """A command in a process group of its own, which its children share. Ctrl-C in a terminal is not for it.

    Args:
        command: The program and its arguments. Anyone on the machine can read them, so they hold no password.
        environment: Variables that are added to those of this process.
        cwd: Its working directory.
        log: A file that takes its stdout and stderr. Without one, they go to those of this process.
        is_quiet: Its stdout and stderr only go to `last_lines`.
        temporary_folder: A folder that is removed when the group is ended.
        pass_fds: File descriptors that it inherits.

    Raises:
        OSError: The command cannot be started.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        cwd: str | None = None,
        log: TextIO | None = None,
        is_quiet: bool = False,
        temporary_folder: str | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        #: The end of its stderr so far.
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._group = group = _Group(temporary_folder)
        # At Python's exit, its owner may still want it to end in order. The watchdog sees to the rest.
        weakref.finalize(self, group.end).atexit = False
        ours, theirs = os.pipe()
        self._reader = threading.Thread(
            target=_read_output,
            args=(ours, self.last_lines, log, is_quiet),
            name="cosimgym output",
            daemon=True,
        )
        try:
            self._reader.start()
            self._process = Popen(
                command,
                env={**os.environ, **environment},
                cwd=cwd,
                stdin=DEVNULL,
                stdout=theirs if is_quiet else log,
                stderr=theirs,
                pass_fds=pass_fds,
                process_group=group.id,
            )
        except BaseException:
            group.end()
            raise
        finally:
            os.close(theirs)
        group.members.append(self._process)
        self.id, self.group_id = self._process.pid, group.id

    def wait(self, seconds: float | None = None) -> int | None:
        """Its exit status, or None if it is still running after that time."""
        with suppress(TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def death(self, name: str, status: int | None) -> ProcessDied:
        """The error for its end, or for that of a fork of it, whose status is not known."""
        if status is None:
            how = "crashed, or was killed"
        elif status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        self._reader.join(_OUTPUT_DELAY)
        output = "".join(list(self.last_lines)).rstrip()
        return ProcessDied(f"{name} died: its process {how}." + (output and f" Its last output:\n{output}"))

    def close(self, grace: float = 0) -> None:
        """Give it that many seconds to end. Then kill the whole group, and remove the temporary folder."""
        try:
            self.wait(grace)
        finally:
            self._group.end()
        self._reader.join(_OUTPUT_DELAY)


class _Group:
    """A process group that a watchdog leads. It outlasts a dropped `ChildProcess`, to be ended then."""

    def __init__(self, folder: str | None) -> None:
        self._owner, self._folders = os.getpid(), [folder] if folder else []
        self._ending = threading.Lock()
        command = [sys.executable, "-I", "-S", _WATCHDOG, str(self._owner), *self._folders]
        watchdog = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        self.id, self.members = watchdog.pid, [watchdog]

    def end(self) -> None:
        if os.getpid() != self._owner:  # a fork leaves its parent's children alone
            return
        with self._ending:
            if self.members:  # the watchdog has not been waited for, so the id is still this group's
                os.killpg(self.id, signal.SIGKILL)
            members, self.members = self.members, []
            for member in members:
                member.kill()  # it may have left the group
                member.wait()
            while self._folders:
                shutil.rmtree(self._folders.pop(), ignore_errors=True)


def _read_output(pipe: int, last_lines: deque[str], log: TextIO | None, is_quiet: bool) -> None:
    with open(pipe, errors="replace", newline="") as output:
        while text := output.readline(8192):  # a line may have no end
            if not is_quiet:
                print(text, end="", file=log or sys.stderr)
            if last_lines and not last_lines[-1].endswith("\n"):
                text = last_lines.pop() + text
            last_lines.append(shortened(text, _LINE_LENGTH))
