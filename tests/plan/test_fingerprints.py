"""Which differences between scenarios, and which edits of their files, are noticed."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cosimgym_env.plan.build import build
from cosimgym_env.plan.files import with_included
from cosimgym_env.plan.fingerprint import changed_files, fingerprint, fingerprints
from cosimgym_env.scenario.load import bundled_folder
from cosimgym_env.user_code.hashing import UNREADABLE, content_hash
from paths import TESTS
from training_toys import Tank, tank


@dataclass
class Reader(Tank):
    script: Path
    profiles: Path
    table: str


FILES = {
    "grid/master.dss": "Redirect lines.dss",
    "grid/lines.dss": "New Loadshape.day mult=(file=../shape.csv)",
    "shape.csv": "1",
    "profiles/monday.csv": "2",
    "table.csv": "3",
    "notes.txt": "no part of the scenario",
    "tanks/__init__.py": "",
    "tanks/sizes.py": "SIZE = 1",
    "tanks/small.py": "from training_toys import Tank\nfrom tanks import sizes\nclass Small(Tank): ...",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def noticed(written, folder):
    compiled = build(written | {"folder": str(folder)})
    stored = fingerprints(compiled)
    assert changed_files(stored, compiled) == []
    for name, text in FILES.items():
        (folder / name).write_text(text + "\n")
    return changed_files(stored, compiled)


def test_included_files_folders_and_names_in_text(folder):
    written = tank(Reader)
    parameters = {"script": "grid/master.dss", "profiles": "profiles", "table": "table.csv"}
    written["federate_configs"]["plant"]["parameters"] = parameters
    assert noticed(written, folder) == sorted(list(FILES)[:5])


@pytest.mark.parametrize(
    "files",
    [
        {"a.idf": "Schedule:File, S, , my data\\Plan.csv, 1, 0;", "my data/plan.csv": "1"},
        {"a.epJSON": '{"Schedule:File": {"S": {"file_name": "FOLDER/far/plan.csv"}}}', "far/plan.csv": "1"},
        {
            "a.dss": "Redirect lines",
            "lines.dss": "Redirect (loads.txt)",
            "loads.txt": "~ file=p.csv",
            "p.csv": "",
        },
        {"a.dss": 'Set DataPath="data"\nNew Loadshape.day csvfile=p.csv', "data/p.csv": "1"},
        {"a.dss": "New Loadshape.day csvfile=été.csv".encode("utf-16"), "été.csv": "1"},
        {"a.glm": '#include "parts/b.inc"', "parts/b.inc": "file parts/c.player;", "parts/c.player": "1"},
    ],
)
def test_each_file_that_a_simulator_reads_is_noticed(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        content = text if isinstance(text, bytes) else text.replace("FOLDER", str(folder)).encode()
        (folder / name).write_bytes(content)
    written, script = tank(Reader), next(iter(files))
    written["federate_configs"]["plant"]["parameters"] = {"script": script, "profiles": script, "table": ""}
    assert fingerprints(build(written | {"folder": str(folder)})).keys() & {*files, *FILES} == files.keys()
    # Another machine could not follow an absolute path, so such a file stays here.
    assert with_included([folder / script]) == {folder / name for name in files if "far" not in name}


def test_the_other_modules_of_an_imported_package(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    try:
        changed = noticed(tank("tanks.small:Small"), folder)
    finally:
        for name in ("tanks", "tanks.sizes", "tanks.small"):
            sys.modules.pop(name, None)
    assert changed == ["the module tanks", "the module tanks.sizes", "the module tanks.small"]


@dataclass
class Holder(Tank):
    held: object = None


def holding(value):
    written = tank(Holder)
    written["federate_configs"]["plant"]["parameters"] = {"held": value}
    return fingerprint(build(written))


def scaled_by(factor):
    return lambda x: factor * x


def class_of_size(number):
    class Sized:
        size = number
        area = cached_property(lambda self: self.size**2)

    return Sized


class Plain:
    def __init__(self, number):
        self.number, self.itself = number, self


def hours(zone):
    return pd.date_range("2024-01-01", periods=2, freq="h", tz=zone)


VALUES = {
    "cell": lambda n: pd.DataFrame({"a": [1.0, n], "b": ["x", "y"]}, hours("UTC")),
    "column": lambda n: pd.DataFrame({f"a{n}": [1.0]}),
    "zone": lambda n: pd.Series([1, 2], hours(f"Etc/GMT+{n}")),
    "long array": lambda n: np.r_[np.zeros(5000), n, np.zeros(5000)],
    "shape": lambda n: np.zeros(4).reshape(n, -1),
    "code": lambda n: (lambda x: x + 1) if n == 1 else (lambda x: x - 1),
    "closure": scaled_by,
    "class": class_of_size,
    "object": Plain,
    "set": lambda n: {"a", "b", n},
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_parameter_counts_by_its_content(kind, tmp_path):
    make = VALUES[kind]
    assert holding(make(1)) == holding(make(1)) != holding(make(2))
    first, again, other = (content_hash(make(n), tmp_path, with_state=True) for n in (1, 1, 2))
    assert first == again != other


def test_a_reward_function_counts_by_its_content():
    def rewarded(weight):
        written = tank(Tank)
        written["agent"]["reward"] = [{"term": lambda step: weight}]
        return fingerprint(build(written))

    assert rewarded(1.0) == rewarded(1.0) != rewarded(2.0)


def test_only_a_hash_with_state_follows_what_code_changes_and_refuses_a_lock(tmp_path):
    calls = []

    def logged():
        calls.append(1)

    def hashes():
        return [content_hash(logged, tmp_path, with_state=each) for each in (False, True)]

    before, _, after = hashes(), logged(), hashes()
    assert before[0] == after[0] and before[1] != after[1]
    assert holding(threading.Lock()) == holding(threading.Lock())
    with pytest.raises(UNREADABLE):
        content_hash(threading.Lock(), tmp_path, with_state=True)


def test_a_data_file_counts_by_its_content_and_not_by_its_folder(tmp_path):
    (tmp_path / "data").mkdir()
    weather = Path(shutil.copy(bundled_folder() / "data/weather.csv", tmp_path / "data"))
    moved = {"folder": str(tmp_path), "evaluation": {}}
    assert fingerprint(build("house", moved)) == fingerprint(build("house"))
    weather.write_text(weather.read_text() + "\n")
    assert fingerprint(build("house", moved)) != fingerprint(build("house"))


SCRIPT = """
from dataclasses import dataclass, field
from pathlib import Path
import pandas as pd
from cosimgym_env.plan.build import build
from cosimgym_env.plan.files import with_included
from cosimgym_env.plan.fingerprint import fingerprint
from training_toys import Tank, tank

@dataclass
class Own(Tank):
    held: object = None
    more: list = field(default_factory=list)
    table: Path = Path(__file__).parent / "table.csv"

    def is_named(self, name):
        return name in {"a", "b", "c"} and super().__init__()

written = tank(Own)
written["federate_configs"]["plant"]["parameters"] = {"held": [pd.DataFrame({"a": ["b"]}), {"x", "y", "z"}]}
written["agent"]["reward"] = [{"term": lambda step: 0.0}]
print(fingerprint(build(written)))
"""


@pytest.mark.slow
def test_it_is_the_same_in_another_process_and_folder_whether_the_script_is_run_or_imported(tmp_path):
    printed = []
    for seed, arguments in (("1", ["script.py"]), ("2", ["-c", "import script"])):
        (folder := tmp_path / seed).mkdir()
        (folder / "script.py").write_text(SCRIPT)
        environment = os.environ | {
            "PYTHONHASHSEED": seed,
            "PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS.parent}",
        }
        printed.append(subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment))
    assert printed[0] == printed[1]


class Counting:
    def __init__(self):
        self.calls = 0

    def __call__(self, step):
        self.calls += 1
        return 0.0


def logging_closure():
    steps, calls = [], 0

    def term(step, seen={}):  # noqa: B006
        nonlocal calls
        steps.append(step)
        seen[calls] = calls = calls + 1
        return 0.0

    return term


@pytest.mark.parametrize("make", [Counting, lambda: Counting().__call__, logging_closure])
def test_what_a_reward_function_remembers_does_not_count(make):
    def rewarded(term):
        written = tank(Tank)
        written["agent"]["reward"] = [{"term": term}]
        return fingerprint(build(written))

    used = make()
    used(None)
    assert rewarded(used) == rewarded(make())


def test_an_object_counts_by_its_type_whatever_pickling_it_raises():
    class Remote:
        def __getstate__(self):
            raise OSError("not connected")

    assert holding(Remote()) == holding(Remote()) != holding(threading.Lock())


def test_a_scenario_in_the_root_folder_keeps_the_slashes_of_its_topics(tmp_path):
    in_root, elsewhere = (content_hash("a/b", each, with_state=False) for each in (Path("/"), tmp_path))
    assert in_root == elsewhere
