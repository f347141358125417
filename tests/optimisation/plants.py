"""Users' models and small scenarios for the tests of the optimum and the MPC."""

from dataclasses import dataclass

import numpy as np

from cosimgym_env import Model, Port, Source, evaluate
from toys import reads, scenario


@dataclass
class Prices(Source):
    """One price an hour, and the last one from then on."""

    hourly: list[float]

    outputs = {"price": Port("EUR/kWh", known_ahead=True)}

    def value(self, output, clock):
        return np.array(self.hourly)[np.clip(clock.elapsed // 3600, 0, len(self.hourly) - 1).astype(int)]


@dataclass
class Bucket(Model):
    """A pump of 1 kW fills it by 1 an hour, it loses `demand` an hour, and it holds 2."""

    demand: float = 0.5

    inputs = {"pump": Port("1", 0, 1)}
    outputs = {"level": Port("1", 0, 2), "P_elec": Port("kW", 0, 1)}

    def reset(self, episode):
        self.level = 1.0
        return {"level": self.level, "P_elec": 0.0}

    def step(self, inputs, clock):
        self.level = min(max(self.level + (inputs["pump"] - self.demand) * clock.dt / 3600, 0.0), 2.0)
        return {"level": self.level, "P_elec": inputs["pump"]}


class StatedBucket(Bucket):
    def constrain(self, inputs, clock, programme):
        before, level = programme.state(self.level, 0, 2)
        programme.equal(
            level, programme.clip(before + (inputs["pump"] - self.demand) * clock.dt / 3600, 0, 2)
        )
        return {"level": level, "P_elec": inputs["pump"]}


class Room(Model):
    """Linear. Its heat arrives two steps late, it loses more by night, and it draws from the generator."""

    inputs = {"heat": Port("kW", 0, 2)}
    outputs = {"T": Port("degC"), "P_elec": Port("kW")}

    def reset(self, episode):
        self.T, self.on_its_way, self.steps = 19.0, [0.0, 0.0], 0
        return {"T": self.T, "P_elec": 0.0}

    def step(self, inputs, clock):
        self.on_its_way.append(inputs["heat"])
        self.steps += 1
        loss = self.loss(clock) * (self.T - 10)
        self.T += self.on_its_way.pop(0) - loss + clock.episode.rng.normal(0, 0.1)
        return {"T": self.T, "P_elec": inputs["heat"] + 0.1 * self.steps}

    def loss(self, clock):
        return 0.1 if clock.hour < 2 else 0.05


class RoomWithRecords(Room):
    """Its state is in an object of its own and at the end of a list that grows."""

    def reset(self, episode):
        self.inner, self.records = Room(), {"T": [19.0], "rows": []}
        return self.inner.reset(episode)

    def step(self, inputs, clock):
        outputs = self.inner.step(inputs, clock)
        self.records["T"].append((self.records["T"][-1] + outputs["T"]) / 2)
        self.records["rows"].append(outputs)
        return outputs | {"T": self.records["T"][-1]}


class HiddenRoom(Room):
    """Its state is out of reach, as that of an FMU is."""

    def loss(self, clock):
        return 0.1

    def get_state(self):
        return dict(vars(self))

    def set_state(self, state):
        vars(self).update(state)


def cost(power, price="prices.0/price", **more):
    return {"term": "cost", "power": power, "price": price, **more}


def band(value, **more):
    return {"term": "band", "value": value, **more}


def hourly(federates, actions, reward, prices, steps=None, **agent):
    """One episode in hours, by default one for each price."""
    steps = steps or len(prices)
    federates = {"prices": {"model": Prices, "parameters": {"hourly": prices}}} | federates
    agent = {
        "observations": ["prices.0/price"],
        "actions": actions,
        "reward": reward,
        "normalize_actions": False,
        "episode": {"length": steps},
    } | agent
    return scenario(federates, agent, 60 * (steps + 8), real_period="1h")


def battery(soc=0.0, **parameters):
    lossless = {"capacity": 1, "max_power": 1000, "charge_efficiency": 1, "discharge_efficiency": 1}
    return {"model": "battery", "parameters": lossless | parameters, "init_state": {"soc": soc}}


def meter(*targets):
    return {"model": "meter", "subscribes": [reads(*targets, key="P_elec", multi_input_handling="sum")]}


def compare(written, *baselines, episodes=1, **overrides):
    settings = {"evaluation.baselines": list(baselines), "evaluation.episodes": episodes}
    return evaluate(written, overrides=settings | overrides, progress=False, cache=False)


def returns(comparison, name):
    assert name in comparison.scores, comparison.notes
    return np.array(comparison.scores[name].figures["return"].values)
