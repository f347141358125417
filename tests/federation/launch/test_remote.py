"""Workers and their Redis: what they may run, and what happens when either fails."""

import os
import socket

import psutil
import pytest
import redis

from children import end_soon, federate_processes, started_worker
from cosimgym_env import CosimError, FederateError, ScenarioError
from cosimgym_env.federation.launch import remote
from cosimgym_env.federation.launch.host import FederateHost
from cosimgym_env.plan.build import build
from faulty import assert_recovers, faulty, step
from measured_home import HOURS, from_file, home, time_at, write_file
from paths import TESTS
from toys import driving, scenario

pytestmark = pytest.mark.slow


def test_a_run_has_keys_of_its_own_that_expire_and_hold_no_password(make, redis_url, worker):
    worker("--allow", "faulty")
    env = make(faulty(placement="remote", redis_url=redis_url))
    with redis.Redis.from_url(redis_url) as client:
        client.flushdb()
        assert_recovers(env)
        (key,) = client.keys()
        assert 0 < client.ttl(key) <= 60
        assert client.get(key).decode() == env.unwrapped.plan.to_json()
        assert "s3cret" not in env.unwrapped.plan.to_json()
        env.close()
        assert client.keys() == []


@pytest.mark.parametrize("federate_notices_first", [False, True])
def test_a_killed_worker_is_named_and_another_takes_over(make, redis_url, worker, federate_notices_first):
    first = worker("--allow", "faulty")
    # On one core, a federate that went through Python's exit would get its goodbye out to HELICS.
    os.sched_setaffinity(first.pid, {min(os.sched_getaffinity(0))})
    env = make(faulty(placement="remote", redis_url=redis_url))
    assert_recovers(env)
    children = psutil.Process(first.pid).children()
    if federate_notices_first:
        (watchdog,) = set(children) - set(federate_processes(first.pid))
        watchdog.kill()
    first.kill()
    assert end_soon(children)
    with pytest.raises(FederateError, match="'plant' is lost"):
        step(env, 1)
    worker("--allow", "faulty")
    assert_recovers(env)


@pytest.mark.parametrize(("fault", "says"), [("segfaults", "died.*Segmentation"), ("spins", "hangs at 2024")])
def test_a_worker_reports_a_failure_and_frees_the_slot(make, redis_url, worker, fault, says):
    worker("--allow", "faulty", "--slots", "1")
    env = make(faulty(fault, placement="remote", redis_url=redis_url, step_timeout=2))
    assert_recovers(env)
    with pytest.raises(FederateError, match=f"'plant' {says}"):
        step(env, 13)
    assert_recovers(env)


def test_a_worker_runs_only_what_its_operator_allowed(make, redis_url, worker):
    env = make(
        scenario(
            {"plant": {"model": f"{TESTS}/toys.py:Echo"}}, driving(), placement="remote", redis_url=redis_url
        )
    )
    worker("--allow", "toys", "--allow", "faulty.py")
    with pytest.raises(FederateError, match=r"'plant' found no free worker.*lacks --allow"):
        env.reset()
    worker("--allow", "toys.py")
    assert_recovers(env)


def test_a_remote_source_has_forecasters_but_runs_no_code_for_one(make, redis_url, worker, tmp_path):
    def written(forecaster):
        data = from_file(write_file(tmp_path / "a.csv", load=HOURS), forecaster=forecaster)
        observed = {"topic": "data.0/load", "forecast": 1}
        return home(data | {"placement": "remote"}, observed) | {"redis_url": redis_url}

    worker()
    compiled = build(written("persistence"))
    assert make(compiled).reset(options={"start_time": time_at(100).to_pydatetime()})[0][1] == 76
    with pytest.raises(ScenarioError, match="does not run this code"):
        build(written("statistics:mean"))
    compiled.plan.federates["data"].forecasters["load"] = "statistics:mean"
    with pytest.raises(FederateError, match="does not run the code of a forecaster"):
        make(compiled).reset()


def test_the_acl_rule_that_the_error_gives_works(make, redis_url):
    url = redis_url.replace("//:", "//limited:")
    env = make(faulty(placement="remote", redis_url=url))
    with redis.Redis.from_url(redis_url) as admin:
        admin.execute_command("ACL SETUSER limited reset on >s3cret ~cosimgym:* resetchannels +@all")
        with pytest.raises(CosimError, match="ACL rule"):
            FederateHost(url, [], 1, "127.0.0.1").serve()
        with pytest.raises(FederateError, match="ACL rule") as caught:
            env.reset()
        admin.execute_command(f"ACL SETUSER limited reset on >s3cret {str(caught.value).split('`')[1]}")
    with started_worker(url, "--allow", "faulty"):
        assert_recovers(env)
        env.close()


def test_redis_problems_are_told_without_the_password(make, redis_url, monkeypatch):
    monkeypatch.setattr(remote, "_WORKER_TIMEOUT", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cases = {
            redis_url: "no free worker.*cosimgym worker --redis redis://127",
            f"{redis_url}?colour=red": "remove the options",
            f"{redis_url}?socket_timeout=soon": "remove the options",
            redis_url.replace("s3cret", "s3cret2"): "refused the password",
            f"redis://:s3cret@127.0.0.1:{unused.getsockname()[1]}": "Cannot reach Redis",
        }
        for url, says in cases.items():
            with pytest.raises(FederateError, match=says) as caught:
                make(faulty(placement="remote", redis_url=url)).reset()
            assert "s3cret" not in str(caught.value)
