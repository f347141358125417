"""Writes a small folder in the shape of a checkout of the original CosimGym, with a silo and its feeder."""

import yaml

METADATA = """
import enum
from dataclasses import dataclass

ParameterType = enum.Enum("ParameterType", {"FLOAT": "float", "LIST": "list", "STRING": "string"})

@dataclass
class ParameterSpec:
    name: str
    type: ParameterType
    default_value: object

@dataclass
class ModelMetadata:
    name: str
    parameters: dict
    inputs: dict
    outputs: dict
"""

BASE_MODEL = """
from copy import deepcopy
from types import SimpleNamespace

class BaseModel:
    def __init__(self, name, metadata, config, logger):
        self.name, self.config, self.real_period = name, config, config.real_period

        def own(specs, written):
            values = {key: written.get(key, spec.default_value) for key, spec in specs.items()}
            number = int(name.rpartition(".")[2])
            return {key: x[number] if key in written and type(x) is list else x for key, x in values.items()}

        self.init_state = SimpleNamespace(
            ts=0,
            parameters=own(metadata.parameters, config.parameters),
            inputs=own(metadata.inputs, config.init_state),
            outputs=own(metadata.outputs, config.init_state),
        )
        self.state = deepcopy(self.init_state)
        self.initialize()

    def initialize(self):
        pass

    def reset(self, mode="full", ts=None, time=None):
        self.state = deepcopy(self.init_state)

    def _step(self, ts, inputs):
        self.state.ts = ts
        self.state.inputs |= inputs
        self.step()
        return self.state.outputs
"""

SILO = """
import sys
sys.path.append("src/models/model_catalog/farm/")
from parts.grain import Grain
from ...base_model import BaseModel

class Silo(BaseModel):
    def initialize(self):
        self.grain = Grain(self.state.outputs["mass"], self.state.parameters["loss"])

    def step(self):
        self.grain.add(self.state.inputs["fill"] * self.real_period / 3600)
        self.state.outputs["mass"] = self.grain.mass
"""

GRAIN = """
class Grain:
    def __init__(self, mass, loss):
        self.mass, self.loss = mass, loss

    def add(self, mass):
        self.mass += mass - self.loss
"""

FEEDERS = """
import random
import numpy as np
from models.base_model import BaseModel

class Deliveries(BaseModel):
    def initialize(self):
        with open("src/deliveries.txt") as file:
            self.rows = iter([float(word) for word in file.read().split()])

    def reset(self, mode="full", ts=None, time=None):
        for _ in range(ts):
            next(self.rows)

    def step(self):
        self.state.outputs["flow"] = next(self.rows)

class Probe(BaseModel):
    def step(self):
        shares = self.state.inputs["shares"]
        self.state.outputs |= {
            "ts": self.state.ts,
            "odd": self.state.ts if self.state.ts % 2 else None,
            "label": f"{self.name} {self.config.user_defined.get('crop')} {self.config.start_time}",
            "twice": shares + shares,
            "noise": random.random(),
            "normal": np.random.normal(),
        }
"""

FEEDERS_MODULE = "models.model_catalog.farm.feeders"
MODELS = {
    "silo": {
        "class_name": "Silo",
        "module_path": "models.model_catalog.farm.silo",
        "parameters": {"loss": {"default_value": 1.0, "max_value": "2*3.14"}},
        "inputs": {"fill": {"default_value": 4.0, "min_value": -2.0, "max_value": 6.0}},
        "outputs": {"mass": {"default_value": 100.0, "min_value": 0, "max_value": 500}},
    },
    "deliveries": {
        "class_name": "Deliveries",
        "module_path": FEEDERS_MODULE,
        "outputs": {"flow": {"default_value": 0.0}},
    },
    "probe": {
        "class_name": "Probe",
        "module_path": FEEDERS_MODULE,
        "inputs": {"shares": {"type": "list", "default_value": [1.0]}},
        "outputs": {key: {"default_value": 0.0} for key in ("ts", "noise", "normal")},
    },
    "farm_agent": {"class_name": "Agent", "module_path": "models.agent"},
}


def write_checkout(root, models=MODELS, grain=GRAIN):
    """Gives the folder for scenarios."""
    files = {
        "models/__init__.py": "",
        "models/base_model.py": BASE_MODEL,
        "models/model_catalog/ModelCatalog.py": METADATA,
        "models/model_catalog/catalog.yaml": yaml.safe_dump({"models": models}),
        "models/model_catalog/farm/silo.py": SILO,
        "models/model_catalog/farm/feeders.py": FEEDERS,
        "models/model_catalog/farm/parts/grain.py": grain,
        "deliveries.txt": " ".join(str(row / 100) for row in range(1, 100)),
    }
    for name, text in files.items():
        path = root / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (root / "src/scenarios").mkdir(exist_ok=True)
    return root / "src/scenarios"
