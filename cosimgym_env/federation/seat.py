"""A node's seat in HELICS: its federate, its publications and subscriptions, and its clock."""

from cosimgym_env.federation.helics_api import Core, Timing
from cosimgym_env.federation.inputs import Inputs
from cosimgym_env.federation.orders import Order, Progress
from cosimgym_env.federation.writers import address, make_writer
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.wiring import Channel, Wiring

_ORDERS = "#orders"


class Seat:
    def __init__(self, core: Core, wiring: Wiring, name: str, copies: int) -> None:
        self.node = node = wiring.nodes[name]
        self.copies, self.progress, self.shift = copies, Progress(copies), 0
        federate, flags = node.plan, node.plan.flags
        self._tick_length = wiring.plan.seconds(1) / wiring.plan.time_unit
        timing = Timing(
            period=federate.period * self._tick_length,
            offset=(federate.first_tick % federate.period + node.slot) * self._tick_length,
            source_only=flags.source_only,
            restrictive=flags.restrictive_time_policy,
            real_time=(federate.rt_lag or 0.0, federate.rt_lead or 0.0) if flags.realtime else None,
            # A callback federate ignores the wall clock, cannot publish before time 0, and holds others up.
            blocking=(wiring.cold and name != AGENT) or flags.observer,
        )
        is_intake = federate.foreign and federate.outputs  # the program itself may well have this name
        self.member = member = core.join(f"{name}#outputs" if is_intake else name, timing)

        unread = {
            key: Channel(federate, port, federate.n_instances) for key, port in federate.outputs.items()
        }
        self.writers = {
            key: make_writer(member if key in node.channels else None, key, channel, copies)
            for key, channel in (unread | node.channels).items()
        }
        self.inputs = Inputs(member, wiring, node, copies, self.progress)
        self.give_orders = member.publish(address(name, _ORDERS)).send
        self._orders = member.subscribe(address(node.leader, _ORDERS)) if node.leader else None
        self.has_orders = self._orders.is_updated if self._orders else bool
        for other in wiring.awaited if name == AGENT else ():
            member.subscribe(address(other, _ORDERS))  # a subscription is what makes HELICS wait

    def take_orders(self) -> bytes:
        assert self._orders
        data = self._orders.receive()
        if self.node.relays:
            self.give_orders(data)
        return data

    def follow(self, order: Order) -> None:
        self.shift = order.shift
        self.progress.follow(order)
        # HELICS grants the next point of the grid, so ask early, lest rounding overshoot it. But a grant
        # that the wall clock forces is for the very time asked.
        self._lead = order.shift + self.node.slot - (0 if self.node.plan.flags.realtime else 0.25)

    def time_of(self, tick: int) -> float:
        """What to ask HELICS for."""
        return (tick + self._lead) * self._tick_length
