"""`cosimgym worker`: takes federates from Redis and runs each in a child process.

What comes from Redis is data only. It can name a catalog model or one that the operator allowed.
"""

import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from queue import SimpleQueue
from time import monotonic, sleep

import redis
from pydantic import ValidationError

from cosimgym_env.errors import CosimError
from cosimgym_env.federation.launch import remote
from cosimgym_env.federation.launch.children import HEARTBEAT, ChildFederates, FederateJob
from cosimgym_env.federation.status import Activity, StatusMessage
from cosimgym_env.models.catalog import CHECKOUT_MODEL, catalog
from cosimgym_env.passwords import public
from cosimgym_env.plan.data import FederatePlan, Plan

logger = logging.getLogger("cosimgym_env")


@dataclass
class _Running:
    """A federate that this worker runs, with the status messages that it has yet to pass on."""

    run: str
    federate: str
    children: ChildFederates
    messages: SimpleQueue[StatusMessage]


class FederateHost:
    """Runs up to `slots` federates at a time, for any env that offers them in Redis."""

    def __init__(self, url: str, allowed: Sequence[str], slots: int, interface: str) -> None:
        self._url, self._slots, self._interface = url, slots, interface
        self._modules = [each for each in allowed if not each.endswith(".py")]
        self._catalog = {
            name: model for name, model in catalog().items() if name != CHECKOUT_MODEL or name in allowed
        }
        self._files = {Path(each).name: Path(each).resolve() for each in allowed if each.endswith(".py")}
        for path in self._files.values():
            if not path.is_file():
                raise CosimError(f"--allow: there is no file {path}")
        self._redis = remote.connect(url)
        self._running: list[_Running] = []

    def serve(self) -> None:
        """Work until interrupted. If Redis goes away, its runs end and the worker waits for it."""
        while True:
            try:
                self._serve_while_connected()
            except (redis.ConnectionError, redis.TimeoutError) as error:
                logger.warning("No connection to Redis at %s: %s", public(self._url), error)
            except redis.RedisError as error:
                raise CosimError(remote.explain(error, self._url)) from None
            finally:
                while self._running:
                    self._running.pop().children.stop(0)
            sleep(2)

    def _serve_while_connected(self) -> None:
        with self._redis.pubsub(ignore_subscribe_messages=True) as offers:
            offers.subscribe(remote.OFFERS)
            offers.get_message(timeout=HEARTBEAT)  # the confirmation, or a refusal
            logger.info("Waiting for federates at %s", public(self._url))
            while True:
                until = monotonic() + HEARTBEAT
                while (left := until - monotonic()) > 0:
                    if offer := offers.get_message(timeout=left):
                        self._take_jobs(offer["data"])
                self._running = [each for each in self._running if self._pass_on_status(each)]

    def _take_jobs(self, run: str) -> None:
        jobs, plan = remote.key(run, "jobs"), self._redis.get(remote.key(run, "plan"))
        for text in self._redis.lrange(jobs, 0, -1) if plan else ():
            try:
                job = FederateJob.model_validate_json(text)
                federate = Plan.from_json(plan).federates.get(job.federate)
            except ValidationError as error:
                logger.warning("Left a job that is not in this version's form: %s", error)
                continue
            model = self._own_reference(job.model)
            if why := self._reason_to_refuse(job, model, federate):
                self._publish(
                    run,
                    StatusMessage("refused", job.federate, f"The worker on {socket.gethostname()} {why}."),
                )
            elif self._redis.lrem(jobs, 1, text):
                self._start(run, job.model_copy(update={"model": model, "interface": self._interface}), plan)

    def _reason_to_refuse(
        self, job: FederateJob, model: str | None, federate: FederatePlan | None
    ) -> str | None:
        if model is None:
            return f"lacks --allow for {job.model}"
        if federate and any(":" in str(each) for each in federate.forecasters.values()):
            return "does not run the code of a forecaster"
        if _is_loopback(self._interface) and not _is_loopback(job.interface):
            return f"listens on loopback only; give it an --interface that {job.interface} can reach"
        if _is_loopback(job.interface) and not _is_loopback(self._interface):
            return "cannot reach a broker on loopback; set broker.interface in the scenario"
        return f"has all {self._slots} --slots taken" if len(self._running) >= self._slots else None

    def _own_reference(self, model: str) -> str | None:
        """The model as this machine names it, or None if it is not allowed. Files match by their name."""
        source, _, name = model.rpartition(":")
        if not source:
            return model if model in self._catalog else None
        if source.endswith(".py"):
            path = self._files.get(PureWindowsPath(source).name)
            return f"{path}:{name}" if path else None
        is_allowed = any(f"{source}.".startswith(f"{module}.") for module in self._modules)
        return model if is_allowed or model in self._catalog.values() else None

    def _start(self, run: str, job: FederateJob, plan: str) -> None:
        logger.info("Running %r for the broker at %s", job.federate, job.broker)
        messages: SimpleQueue[StatusMessage] = SimpleQueue()
        self._running.append(_Running(run, job.federate, ChildFederates(messages.put), messages))
        self._running[-1].children.start_federate(job, plan)

    def _pass_on_status(self, job: _Running) -> bool:
        """Pass on what a federate has to say, and tell whether it is to go on."""
        heartbeat = StatusMessage.heartbeat(
            job.federate, job.children.activities().get(job.federate, Activity())
        )
        is_wanted = self._publish(job.run, heartbeat) and self._redis.exists(remote.key(job.run, "plan"))
        goes_on = bool(is_wanted) and job.children.is_running()
        while not job.messages.empty():
            self._publish(job.run, job.messages.get())
        if not goes_on:
            job.children.stop(0)
            self._publish(job.run, StatusMessage("done", job.federate))
        return goes_on

    def _publish(self, run: str, status: StatusMessage) -> int:
        """Gives the number of listeners."""
        return self._redis.publish(remote.key(run, "status"), status.to_json())


def _is_loopback(interface: str) -> bool:
    return interface == "localhost" or interface.startswith("127.")
