"""The program of a child process: one federate, whose job comes on standard input."""

import json
import os
import sys
import threading
import traceback

from cosimgym_env.federation.federate import Federate
from cosimgym_env.federation.helics_api import Core, Network
from cosimgym_env.federation.orders import Order
from cosimgym_env.federation.processes import HEARTBEAT, Job
from cosimgym_env.federation.reports import Report
from cosimgym_env.models.catalog import find_model
from cosimgym_env.plan.data import Plan
from cosimgym_env.plan.wiring import wire


def main() -> None:
    pipe, lock = int(sys.argv[1]), threading.Lock()
    os.set_inheritable(pipe, False)

    def report(what: Report) -> None:
        with lock, open(pipe, "w", closefd=False) as lines:
            print(json.dumps([what.kind, what.text]), file=lines)

    given = json.load(sys.stdin)
    job = Job(**given["job"])
    if "run" in given:
        from cosimgym_env.federation import remote

        given["plan"] = remote.connect(given["redis_url"]).get(remote.key(given["run"], "plan"))
    first = Order.decode(bytes.fromhex(job.first_order))
    wiring, model = wire(Plan.from_json(given["plan"]), len(first.episodes)), find_model(job.model)

    core = Core(1, Network(job.core_type, job.broker, job.interface, wiring.message_bytes))
    federate = Federate(core, wiring, job.federate, model, first, report)
    report(Report("alive", job.federate))
    federate.start()
    while not core.wait(HEARTBEAT):
        report(Report("alive", job.federate, federate.where() if federate.busy_thread else ""))
    federate.close()
    core.free()


if __name__ == "__main__":
    try:
        main()
    except BaseException:
        # Python's own exit would leave HELICS in order, and the others would step on with stale values.
        try:
            traceback.print_exc()
        finally:
            os._exit(1)
