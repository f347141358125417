"""Every kind of child process dies, is interrupted and ends in the same way."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import child_kinds
import psutil
import pytest
from child_kinds import KINDS, start, step

from children import end_soon
from cosimgym_env import FederateError
from paths import TESTS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")]


class Children:
    """The processes and the temporary files that appear after this is made."""

    def __init__(self, kind, options, folder):
        self.kind, self.options, self._folder = kind, options, folder
        self._earlier = set(psutil.Process().children(recursive=True))
        self.processes = []

    def find(self, but=None):
        found = set(psutil.Process().children(recursive=True)) - self._earlier
        self.processes = [each for each in found if each.pid != but and each.status() != psutil.STATUS_ZOMBIE]
        assert self.running(self.kind.program)
        assert len(self.processes) >= 3  # with a watchdog and a grandchild
        assert any(self._folder.iterdir()) == self.kind.has_folder

    def running(self, program):
        return [each for each in self.processes if any(word.endswith(program) for word in each.cmdline())]

    def stop(self):
        for process in set(self.processes) - set(self.running("watchdog.py")):
            process.suspend()
            while process.status() != psutil.STATUS_STOPPED:
                time.sleep(0.01)

    def assert_none_is_left(self):
        assert end_soon(self.processes)
        deadline = time.monotonic() + 30
        while any(self._folder.iterdir()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert list(self._folder.iterdir()) == []


@pytest.fixture(params=KINDS)
def children(request, tmp_path, monkeypatch):
    kind = KINDS[request.param]
    options = kind.options
    if request.param == "remote federate":
        request.getfixturevalue("worker")("--allow", child_kinds.__file__)
        options = options | {"overrides": {"redis_url": request.getfixturevalue("redis_url")}}
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    children = Children(kind, options, tmp_path)
    yield children
    for process in children.processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def env(children, make):
    env = make(**children.options)
    start(env)
    if children.kind is KINDS["energyplus"]:
        start(env)  # the newest process is now the one that runs, as a fork of a checkpoint
    children.find()
    return env


def test_its_last_output_is_in_the_error(env, children):
    child = max(children.running(children.kind.program), key=lambda each: (each.create_time(), each.pid))
    Path(f"/proc/{child.pid}/fd/2").write_text("its last words\n")
    child.kill()
    with pytest.raises(FederateError, match=r"(?s)died: its process .*Its last output:.*its last words"):
        step(env)
    env.close()
    children.assert_none_is_left()


def test_ctrl_c_interrupts_the_wait_and_the_next_reset_works(env, children):
    children.stop()
    threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        step(env)
    start(env)
    env.close()
    children.assert_none_is_left()


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_nothing_is_left_after_close(env, children, is_stopped, tmp_path):
    if is_stopped:
        children.stop()
    env.close()
    assert is_stopped or not any(tmp_path.iterdir())  # a stopped child's children go a moment later
    children.assert_none_is_left()


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_nothing_is_left_after_the_parent_is_killed(children, is_stopped):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, child_kinds.__file__], env=environment, **pipes) as parent:
        try:
            print(json.dumps(children.options), file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "running\n"
            children.find(but=parent.pid)
            if is_stopped:
                children.stop()
        finally:
            parent.kill()
    children.assert_none_is_left()
