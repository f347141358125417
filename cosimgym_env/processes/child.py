"""A child process whose death is explained, and of which nothing outlives its parent."""

import os
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import BinaryIO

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
        log: An unbuffered file for its stdout and stderr. Without one, they go to those of this process.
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
        log: BinaryIO | None = None,
        is_quiet: bool = False,
        temporary_folder: str | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        #: The end of its stderr so far.
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._owner, self._folders = os.getpid(), [temporary_folder] if temporary_folder else []
        watch = [sys.executable, "-I", "-S", _WATCHDOG, str(self._owner), *self._folders]
        self._watchdog = Popen(watch, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        self._ending = threading.Lock()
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
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self._end_group()
            raise
        finally:
            os.close(theirs)
        self.id, self.group_id = self._process.pid, self._watchdog.pid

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
        if os.getpid() != self._owner:  # a fork leaves its parent's children alone
            return
        try:
            self.wait(grace)
        finally:
            self._process.kill()  # it may have left the group
            self._process.wait()
            self._end_group()
        self._reader.join(_OUTPUT_DELAY)

    def _end_group(self) -> None:
        with self._ending:
            if self._watchdog.returncode is None:  # until it is waited for, its id stays the group's
                os.killpg(self._watchdog.pid, signal.SIGKILL)
                self._watchdog.wait()
                for folder in self._folders:
                    shutil.rmtree(folder, ignore_errors=True)


def _read_output(pipe: int, last_lines: deque[str], log: BinaryIO | None, is_quiet: bool) -> None:
    with open(pipe, errors="replace", newline="") as output:
        while text := output.readline(8192):  # a line may have no end
            with suppress(OSError):  # on a full disk the pipe must stay open, and the last lines be kept
                if log:
                    log.write(text.encode())
                elif not is_quiet:
                    print(text, end="", file=sys.stderr)
            if last_lines and not last_lines[-1].endswith("\n"):
                text = last_lines.pop() + text
            last_lines.append(shortened(text, _LINE_LENGTH))
