"""The federate that owns the env's HELICS endpoints, and turns messages into values and back.

An endpoint belongs to one federate, but several programs may send to it, and each has two gateways. So this
federate stands between the programs and their gateways, which see ordinary topics. It takes two grants in a
tick: before the gateways read, it publishes what has arrived, and after they have published, it sends.
"""

import json
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from math import gcd
from threading import Event
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError, FederateError, StartupSyncError, suggest
from cosimgym_env.federation.federate_io import commands_topic
from cosimgym_env.federation.foreign.ports import is_whole
from cosimgym_env.federation.helics_api import HelicsCore, HelicsFederate, HelicsMessage, HelicsTiming
from cosimgym_env.federation.status import SendStatus, StatusMessage
from cosimgym_env.plan.data import AGENT, FederatePlan, Plan
from cosimgym_env.plan.wiring import Wiring
from cosimgym_env.runners.episodes import STOP

_NAME = "#endpoints"
_BOOLEANS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


def has_endpoints(plan: Plan) -> bool:
    return any(each.foreign and each.foreign.has_endpoints for each in plan.federates.values())


class EndpointFederate:
    def __init__(self, core: HelicsCore, wiring: Wiring, report: SendStatus) -> None:
        self._plan, self._report = wiring.plan, report
        self._helics_federate = federate = core.join(_NAME, HelicsTiming(0.0, 0.0, blocking=True))
        self._commands = federate.subscribe(commands_topic(AGENT))
        self._receivers: list[_Receiver] = []
        self._senders: list[_Sender] = []
        for program in self._plan.federates.values():
            if program.foreign:
                self._receivers += [_Receiver(federate, program, key) for key in program.foreign.sends]
                self._senders += [
                    _Sender(federate, self._plan, program, key) for key in program.foreign.receives
                ]
        self._ports: list[_Receiver | _Sender] = [*self._receivers, *self._senders]
        names = sorted({port.route.own for port in self._ports})
        self._endpoints = {name: federate.endpoint(name) for name in names}
        #: The ports that take notice of a message, by its sender and by our endpoint at which it arrives.
        self._listeners: dict[tuple[str, str], list[_Receiver | _Sender]] = defaultdict(list)
        for port in self._ports:
            if port in self._receivers or port.route.mode == "reply":
                self._listeners[port.route.endpoint, port.route.own].append(port)
        self._unread: set[tuple[str, str]] = set()
        self._offsets = [each.sub_tick_offset for each in wiring.federates.values()]
        self._stopped = Event()

    def start(self) -> None:
        times = self._times()
        self._helics_federate.run(lambda _: next(times, None), self._fail, self._check_endpoints)

    def stop(self) -> None:
        self._stopped.set()

    def _times(self) -> Iterator[float]:
        """Yields each time to ask for, and goes on when it has been granted."""
        tick_length = self._plan.seconds(1) / self._plan.time_unit
        margin = min(each for each in self._offsets if each > 0) / 8
        tick, period = 0, gcd(*(port.program.period for port in self._ports))
        while not self._is_to_stop():
            yield (tick + margin) * tick_length
            self._receive(tick)
            if self._senders:
                yield (tick + max(self._offsets) + margin) * tick_length
                self._send(tick)
            tick += period

    def _is_to_stop(self) -> bool:
        return self._stopped.is_set() or bool(
            self._commands.is_updated() and self._commands.receive() == STOP
        )

    def _receive(self, tick: int) -> None:
        for name, endpoint in self._endpoints.items():
            for message in endpoint.receive():
                listeners = self._listeners.get((message.sender, name), ())
                for port in listeners:
                    port.take(message)
                if not listeners:
                    self._warn_of_unread(message.sender, name)
        for receiver in self._receivers:
            if tick % receiver.program.period == 0:
                receiver.publish()

    def _send(self, tick: int) -> None:
        for sender in self._senders:
            for text in sender.texts(tick):
                self._endpoints[sender.route.own].send(text.encode(), sender.route.endpoint)

    def _warn_of_unread(self, sender: str, name: str) -> None:
        if (sender, name) not in self._unread:
            self._unread.add((sender, name))
            text = (
                f"No port reads the messages from '{sender}' to '{name}'. To read them, add "
                f"{{key: ..., endpoint: {sender}, destination: {name}}} to that program's `publishes`."
            )
            self._report(StatusMessage("warn", _NAME, text))

    def _check_endpoints(self) -> None:
        """HELICS drops a message to an endpoint that does not exist."""
        known = [name for name in self._helics_federate.endpoints() if name not in self._endpoints]
        for port in self._ports:
            if port.route.endpoint not in known:
                raise StartupSyncError(
                    f"Federate '{port.program.name}' has no endpoint '{port.route.endpoint}'. Give "
                    f"'{port.key}' the `endpoint` that the program registers before it starts. "
                    + suggest(port.route.endpoint, known)
                )

    def _fail(self, error: BaseException) -> None:
        """Report, and hold HELICS time where it is, as every federate does."""
        if not self._stopped.is_set():
            kind = type(error) if isinstance(error, CosimError) else FederateError
            self._report(StatusMessage(kind.__name__, _NAME, str(error), error))
            self._stopped.wait()


class _Receiver:
    """An output of a program: the messages from one of its endpoints to one of ours."""

    def __init__(self, helics_federate: HelicsFederate, program: FederatePlan, key: str) -> None:
        assert program.foreign
        self.program, self.key, self.route = program, key, program.foreign.sends[key]
        self._type = program.outputs[key].type
        self._publication = helics_federate.publish(program.foreign.writes[key], self._type)
        self._arrived: list[HelicsMessage] = []
        self._count = 0

    def take(self, message: HelicsMessage) -> None:
        self._arrived.append(message)
        self._count += 1

    def publish(self) -> None:
        arrived, self._arrived = self._arrived, []
        if self.route.mode == "count":
            self._publication.send_typed(self._type, self._count)
        elif self.route.mode == "all":
            self._publication.send_typed("string", json.dumps([self._read(each) for each in arrived]))
        elif arrived:
            self._publication.send_typed(self._type, self._read(arrived[-1]))

    def _read(self, message: HelicsMessage) -> Any:
        try:
            return parse_message(message.data, self._type)
        except ValueError as error:
            raise FederateError(
                f"federate_configs.{self.program.name}.publishes, '{self.key}': "
                f"the message from '{message.sender}' at HELICS time {message.time:.15g} {error}"
            ) from None


class _Sender:
    """An input of a program: the messages from one of our endpoints to one of its own."""

    def __init__(self, helics_federate: HelicsFederate, plan: Plan, program: FederatePlan, key: str) -> None:
        assert program.foreign
        self.program, self.key, self.route = program, key, program.foreign.receives[key]
        self._type = program.inputs[key].type
        self._subscription = helics_federate.subscribe(program.foreign.reads[key])
        #: For each publisher: the tick at which its first value arrives, and its period.
        self._publishers = [
            (
                plan.federates[link.source].first_tick + link.lag + bool(link.span),
                plan.federates[link.source].period,
            )
            for link in program.links.get(key, ())
        ]
        self._unanswered = 0
        self._last_text: str | None = None

    def take(self, message: HelicsMessage) -> None:
        self._unanswered += 1

    def texts(self, tick: int) -> list[str]:
        """The messages that are due at this tick."""
        if not self._has_publisher_stepped(tick):
            return []
        text = format_message(self._subscription.receive_typed(self._type), self._type)
        if self.route.mode == "reply":
            count, self._unanswered = self._unanswered, 0
        else:
            count = int(self.route.mode == "each_step" or text != self._last_text)
        self._last_text = text
        return [text] * count if text else []

    def _has_publisher_stepped(self, tick: int) -> bool:
        """Whether the program's gateway has the value of a publisher's new step, not one that it holds."""
        period = self.program.period
        return tick % period == 0 and any(
            tick >= first and (tick - first) % every < period for first, every in self._publishers
        )


def parse_message(data: bytes, kind: str) -> Any:
    """Raises a `ValueError` whose text follows the words "the message"."""
    try:
        text = data.decode().rstrip("\0")  # a C program may send the end of its string too
    except UnicodeDecodeError:
        raise ValueError(f"is {reprlib.repr(data)}, which is not UTF-8 text.") from None
    if kind == "string":
        return text
    try:
        value = _parse_numbers(text.strip(), kind)
        if np.isfinite(value).all():
            return value
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(
        f"is {reprlib.repr(text)}, where `type` is {kind}. "
        "Set the type that this text stands for, or `type: string` and let a model read it."
    )


def format_message(value: Any, kind: str) -> str:
    if kind == "string":
        return str(value)
    if kind == "vector":
        return json.dumps([float(each) for each in value])
    if kind == "complex":
        return repr(complex(value) + 0).strip("()") if value.real else f"0{value.imag:+}j"
    return repr(float(value) + 0.0).removesuffix(".0")  # so that a whole number suits int() and float()


def _parse_numbers(text: str, kind: str) -> Any:
    if kind == "boolean":
        return _BOOLEANS[text.lower()]
    if kind == "complex":
        return complex(text.replace(" ", "").replace("i", "j"))
    if kind == "vector":
        numbers = np.array(json.loads(text), float)
        if numbers.ndim != 1:
            raise ValueError(text)
        return numbers
    if kind == "integer" and not is_whole(float(text)):
        raise ValueError(text)
    return round(float(text)) if kind == "integer" else float(text)
