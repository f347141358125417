"""Workers on a Dask cluster. Run as a program, this is the test that needs namespaces of its own."""

import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_equal
from spread import (
    continuation,
    dask_cluster,
    dask_worker_command,
    running,
    trajectory,
    worker_processes,
    write_site,
)

import cosimgym_env
from children import end_soon
from cosimgym_env import FederateError
from faulty import faulty
from paths import TESTS

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    def start_worker(scheduler, _number):
        return running(dask_worker_command(scheduler, "127.0.0.1"), cwd=tmp_path)

    with dask_cluster("127.0.0.1", start_worker) as started:
        yield started


def test_a_lost_worker_is_named_and_those_that_remain_go_on(make, cluster):
    address, dask_workers = cluster
    envs = make(faulty("segfaults"), num_envs=4, workers=2, cluster=address)

    def assert_recovers():
        assert (envs.reset()[0] == -2).all()
        assert_equal(envs.step([[1], [2], [3], [4]])[0], [[1], [2], [3], [4]])
        return [len(worker_processes(each.pid)) for each in dask_workers if each.poll() is None]

    assert assert_recovers() == [1, 1]
    with pytest.raises(
        FederateError, match=r"Worker 1 \(on the Dask worker at tcp://127.*Segmentation fault"
    ):
        envs.step([[1], [2], [3], [13]])
    assert assert_recovers() == [1, 1]

    processes = worker_processes()
    dask_workers[0].kill()
    dask_workers[0].wait()
    with pytest.raises(FederateError, match=r"Worker \d \(on the Dask worker at tcp://127.* is lost"):
        envs.step(np.ones((4, 1)))
    assert assert_recovers() == [2]
    processes += worker_processes()
    envs.close()
    assert end_soon(processes)


@pytest.mark.parametrize("is_killed", [False, True])
def test_workers_end_with_a_script_that_never_closes(cluster, is_killed):
    script = f"""
import gymnasium as gym, cosimgym_env
from faulty import faulty
envs = gym.make_vec("CosimGym-v0", num_envs=2, scenario=faulty(), workers=2, cluster={cluster[0]!r})
envs.reset()
print(flush=True)
input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with running([sys.executable, "-c", script], cwd=TESTS, text=True, **pipes) as parent:
        parent.stdout.readline()
        processes = worker_processes()
        if is_killed:
            parent.kill()
        assert parent.communicate("\n")[1] == ""
    assert len(processes) == 2 and end_soon(processes)


def test_an_adaptive_cluster_starts_a_worker_and_keeps_it_until_the_env_closes(make, tmp_path):
    from distributed import LocalCluster

    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    options |= {"worker_dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    options |= {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "scheduler_port": 0}
    with LocalCluster(n_workers=0, threads_per_worker=1, **options) as adaptive:
        adaptive.adapt(minimum=0, maximum=1, interval="200ms")
        envs = make("house", num_envs=1, workers=1, cluster=adaptive)
        envs.reset(seed=0)
        time.sleep(2)
        assert envs.step([[0.0]])[0].shape == envs.observation_space.shape
        envs.close()
        deadline = time.monotonic() + 60
        while adaptive.workers and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not adaptive.workers


def test_a_scheduler_that_is_not_there_is_named(make, monkeypatch):
    monkeypatch.setattr("cosimgym_env.env.workers.cluster._CONNECT_TIMEOUT", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(FederateError, match=f"Cannot reach a Dask scheduler at {address}"):
            make(faulty(), num_envs=2, workers=2, cluster=address).reset()


def test_results_are_the_same_on_machines_that_share_no_files(tmp_path):
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    try:
        subprocess.run([*unshare, "ip", "link", "add", "type", "veth"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {error}")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)])}
    ended = subprocess.run(
        [*unshare, sys.executable, __file__, tmp_path], env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr


def compare_across_namespaces(folder):
    """This process is at 10.77.0.1. Each Dask worker has a network namespace, where `folder` is empty."""

    def shell(commands):
        subprocess.run(["sh", "-ec", commands], check=True)

    @contextmanager
    def start_worker(scheduler, number):
        host = f"10.77.0.{number + 2}"
        commands = f"""
            mount -t tmpfs none {shlex.quote(str(folder))}; echo; read connected
            ip link set lo up; ip address add {host}/24 dev eth0; ip link set eth0 up
            exec {shlex.join(dask_worker_command(scheduler, host))}"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with running(["unshare", "--net", "--mount", "sh", "-ec", commands], cwd="/", **pipes) as process:
            process.stdout.readline()
            shell(f"ip link add to{number} up master bridge0 type veth peer name eth0 netns {process.pid}")
            os.write(process.stdin.fileno(), b"\n")
            yield process

    shell("ip link set lo up; ip link add bridge0 up type bridge; ip address add 10.77.0.1/24 dev bridge0")
    os.chdir(folder)
    scenario = write_site(folder)
    Path("rule.py").write_text("def drain(observation, now):\n    return {'tank.0/drain': now.hour % 2}")

    def run(**options):
        with closing(gym.make_vec("CosimGym-v0", num_envs=5, scenario=scenario, **options)) as envs:
            return trajectory(envs)

    def restored(**options):
        """From a single env's snapshot, and then from the vector env's own."""
        with gym.make("CosimGym-v0", scenario=scenario) as env:
            env.reset(seed=1)
            state = env.unwrapped.snapshot()
        with closing(gym.make_vec("CosimGym-v0", num_envs=5, scenario=scenario, **options)) as envs:
            envs.restore(state, seed=2)
            seen, state = continuation(envs), envs.snapshot()
            envs.close()
            envs.restore(state)
            return seen + continuation(envs)

    def evaluate(**keys):
        overrides = {"evaluation": {"baselines": ["random"], "episodes": 4, **keys}}
        traces = cosimgym_env.evaluate(scenario, controllers="rule.py:drain", overrides=overrides).traces
        return [trace.rewards for name in ("random", "drain") for trace in traces[name]]

    with dask_cluster("10.77.0.1", start_worker) as (address, _):
        expected, spread = run(), {"workers": 2, "cluster": address}
        assert_equal(run(workers=2), expected)
        assert_equal(run(**spread), expected)
        assert_equal(run(overrides={"federate_configs.tank.placement": "process"}, **spread), expected)
        assert_equal(restored(**spread), restored())
        assert_equal(evaluate(**spread), evaluate())


if __name__ == "__main__":
    compare_across_namespaces(Path(sys.argv[1]))
