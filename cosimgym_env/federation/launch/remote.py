"""A run in Redis, from the env's side: its plan, its jobs for workers, and their status messages.

cosimgym:RUN:plan      the plan as JSON
cosimgym:RUN:jobs      a list of the federates that no worker has taken yet
cosimgym:offers        a channel that names runs with such jobs
cosimgym:RUN:status    a channel of heartbeats and errors; a worker ends a job when nobody listens
"""

import threading
import uuid
from time import monotonic, sleep
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from cosimgym_env.errors import FederateError
from cosimgym_env.federation.launch.children import HEARTBEAT, FederateJob
from cosimgym_env.federation.status import Activity, SendStatus, StatusMessage
from cosimgym_env.passwords import public

OFFERS = "cosimgym:offers"
_EXPIRY = 60  # seconds that a run's keys outlive its env
_WORKER_TIMEOUT = 5.0  # seconds for a worker to take a job, and between its heartbeats


def key(run: str, part: str) -> str:
    return f"cosimgym:{run}:{part}"


def connect(url: str) -> Any:
    try:
        client = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_connect_timeout=3,
            socket_timeout=5,
            retry=Retry(NoBackoff(), 0),
        )
        client.ping()
    except redis.AuthenticationError:
        raise FederateError(
            f"Redis at {public(url)} refused the password. Give it as redis://:PASSWORD@host."
        ) from None
    except NoPermissionError as error:
        raise FederateError(explain(error, url)) from None
    except redis.RedisError as error:
        raise FederateError(
            f"Cannot reach Redis at {public(url)}: {error} Start it, or correct the URL."
        ) from None
    except (ValueError, TypeError, AttributeError):  # their text may quote the password
        advice = "write redis://host:6379/0, with any password percent-encoded"
        if "?" in url:
            advice += ". Correct or remove the options after the '?'"
        raise FederateError(f"Not a Redis URL that the client accepts; {advice}.") from None
    return client


def explain(error: redis.RedisError, url: str) -> str:
    if isinstance(error, NoPermissionError):
        return (
            f"Redis at {public(url)} denied a request: {error}. "
            "Give its user the ACL rule `~cosimgym:* &cosimgym:* +@all`."
        )
    if isinstance(error, redis.ResponseError):
        return f"Redis at {public(url)} refused a request: {error}"
    return f"The connection to Redis at {public(url)} was lost: {error}"


class RemoteFederates:
    """Offers federates to workers, and passes on their status messages."""

    def __init__(self, url: str, plan: str, jobs: list[FederateJob], send_status: SendStatus) -> None:
        self.id, self._url, self._send_status = uuid.uuid4().hex, public(url), send_status
        self._keys = key(self.id, "plan"), key(self.id, "jobs")
        self._waiting = {job.federate for job in jobs}
        self._refusals: dict[str, str] = {}
        self._heartbeats: dict[str, tuple[float, Activity]] = {}
        self._stopped = threading.Event()
        self._redis = connect(url)
        self._channel = self._redis.pubsub()
        try:
            self._channel.subscribe(key(self.id, "status"))
            # Wait for the confirmation, since workers count on a listener.
            self._channel.get_message(timeout=_WORKER_TIMEOUT)
            with self._redis.pipeline() as together:
                together.set(self._keys[0], plan, ex=_EXPIRY)
                for job in jobs:
                    together.rpush(self._keys[1], job.model_dump_json()).expire(self._keys[1], _EXPIRY)
                together.execute()
        except redis.RedisError as error:
            self._channel.close()
            self._redis.close()
            raise FederateError(explain(error, url)) from None
        self._thread = threading.Thread(target=self._serve, name="cosimgym redis", daemon=True)
        self._thread.start()

    def activities(self) -> dict[str, Activity]:
        return {name: activity for name, (_, activity) in dict(self._heartbeats).items()}

    def stop(self, grace: float) -> None:
        deadline = monotonic() + grace
        while self._heartbeats and self._thread.is_alive() and monotonic() < deadline:
            sleep(0.01)
        self._stopped.set()
        self._thread.join(0.5)

    def _serve(self) -> None:
        began = renewed = monotonic()
        try:
            while not self._stopped.is_set():
                if self._waiting:
                    self._redis.publish(OFFERS, self.id)
                if monotonic() - renewed > _EXPIRY / 10:
                    renewed = monotonic()
                    self._redis.expire(self._keys[0], _EXPIRY)
                self._listen(until=monotonic() + HEARTBEAT)
                self._check_workers(began)
            self._redis.delete(*self._keys)
        except redis.RedisError as error:
            self._send_status(StatusMessage("FederateError", "", explain(error, self._url)))
        finally:
            self._channel.close()
            self._redis.close()

    def _listen(self, until: float) -> None:
        while message := self._channel.get_message(timeout=max(0.0, until - monotonic())):
            status = StatusMessage.from_json(message["data"])
            if status.kind == "refused":
                self._refusals[status.federate] = status.text
                continue
            self._waiting.discard(status.federate)
            if status.kind == "alive":
                self._heartbeats[status.federate] = monotonic(), Activity(status.calls, status.text)
            elif status.kind == "done":
                self._heartbeats.pop(status.federate, None)
            else:
                self._send_status(status)

    def _check_workers(self, began: float) -> None:
        if monotonic() - began > _WORKER_TIMEOUT:
            for name in sorted(self._waiting):
                why = self._refusals.get(name, f"Start one with: cosimgym worker --redis {self._url}")
                text = f"found no free worker within {_WORKER_TIMEOUT:g} s. {why}"
                self._send_status(StatusMessage.failure(name, text))
            self._waiting.clear()
        for name, (heard, _) in list(self._heartbeats.items()):
            if monotonic() - heard > _WORKER_TIMEOUT:
                del self._heartbeats[name]
                self._send_status(
                    StatusMessage.failure(
                        name, f"is lost: its worker sent no heartbeat for {_WORKER_TIMEOUT:g} s."
                    )
                )
