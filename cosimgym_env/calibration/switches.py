"""Logged inputs that are on or off, or whole numbers. A step's mean of such rows is no valid input."""

from itertools import product

import numpy as np

from cosimgym_env.calibration.replay import Replay, Topic, upstream
from cosimgym_env.calibration.rows import is_file
from cosimgym_env.calibration.runs import run_all
from cosimgym_env.errors import CosimError

_MOST_BIAS = 0.02


def check_switches(replay: Replay) -> None:
    """Raises `CosimError` if the model would read more of one than was logged, or less."""
    plan = replay.whole.plan
    reached = upstream(plan, [pair.simulated for pair in replay.pairs])
    logged = sorted(topic for topic in reached if is_file(replay.whole, topic))
    for name in sorted({topic.federate for topic in reached}):
        federate = plan.federates[name]
        for key, links in federate.links.items():
            if (kind := federate.inputs[key].type) in ("boolean", "integer"):
                for link, topic in product(links, logged):
                    if (topic.federate, topic.port) == (link.source, link.port):
                        _check(replay, topic, link.scale, f"{name}/{key}", kind)


def _check(replay: Replay, topic: Topic, scale: float, reader: str, kind: str) -> None:
    compiled = replay.compiled({}, [topic])
    plan = compiled.plan
    (outputs,) = run_all([compiled], [topic], plan.start, plan.ticks_within(plan.end - plan.start))
    if isinstance(outputs, CosimError):
        raise outputs
    values = outputs[topic] * scale
    # Any value but 0 is true, so a log may have 100 for on.
    values = abs(values) / (abs(values).max() or 1.0) if kind == "boolean" else values
    read = np.sign(values) if kind == "boolean" else np.rint(values)
    if abs((read - values).sum()) > _MOST_BIAS * abs(values).sum():
        raise CosimError(
            f"{reader} takes only {'on or off' if kind == 'boolean' else 'whole numbers'}, but {topic} has "
            f"values in between. Its mean is {values.mean():.3g}, and the model would read "
            f"{read.mean():.3g}. Make real_period as short as the log's rows, and fill gaps with `hold`."
        )
