"""Starts workers, and watches the processes of federates."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from paths import TESTS


def end_soon(processes):
    deadline = time.monotonic() + 30
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
    return bool(processes)


def federate_processes(parent=None):
    return [
        each
        for each in psutil.Process(parent).children()
        if "cosimgym_env.federation.launch.program" in each.cmdline()
    ]


@contextmanager
def started_worker(url, *options):
    command = [sys.executable, "-m", "cosimgym_env", "worker", "--redis", url, *options]
    with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = process.stderr.readline()
            assert "Waiting for federates" in greeting and "s3cret" not in greeting
            yield process
        finally:
            process.kill()
