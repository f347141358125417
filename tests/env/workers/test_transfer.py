"""The user's code and data on their way to a worker that cannot see them."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from spread import FILES, write_site

from cosimgym_env import CosimError
from cosimgym_env.env.workers import transfer
from cosimgym_env.env.workers.transfer import Packer, has_same_files
from cosimgym_env.plan.build import build
from training_toys import Tank, tank


def sent(objects, folder):
    files = Packer(objects).with_files(set()).files
    return {path.resolve().relative_to(folder).as_posix() for path in files}


def test_the_named_files_and_folders_are_sent_and_nothing_else(tmp_path):
    compiled = build(write_site(tmp_path))
    left_out = ["notes.txt", "unused.py", "sizes/.secret", "sizes/env/pyvenv.cfg", "../data/other.csv"]
    for name in left_out:
        (tmp_path / "site" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "site" / name).touch()
    (tmp_path / "site/sizes/loop").symlink_to(tmp_path / "site")
    site = ["scenario.yaml", "tank.py", "constants.py", "rewards.py", "sizes/area.txt"]
    assert sent((compiled, sys.executable), tmp_path) == {"data/rain.csv", *(f"site/{each}" for each in site)}


@dataclass
class Writer(Tank):
    results: Path = Path()


@pytest.mark.parametrize("model", [Tank, Writer])
def test_a_dict_scenario_sends_nothing_from_the_working_folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    write_site(tmp_path)
    (tmp_path / "id_rsa").write_text("made up")
    files = Packer((build(tank(model)),)).with_files(set()).files
    assert not [path for path in files if path.is_relative_to(tmp_path)]


@pytest.mark.parametrize("directory", [None, "site"])
def test_a_foreign_program_goes_with_its_imports_or_its_whole_directory(tmp_path, monkeypatch, directory):
    monkeypatch.chdir(tmp_path)
    write_site(tmp_path)
    command = [sys.executable, "tank.py" if directory else "site/tank.py"]
    program = {"command": command, "directory": directory, "publishes": [{"key": "level"}]}
    written = {"start_time": "2024-01-01", "end_time": "2024-01-02", "real_period": "1h"}
    written["federate_configs"] = {"program": program, "battery": {"model": "battery"}}
    written["agent"] = {"observations": ["program.0/level"], "actions": ["battery.0/P_set"]}
    whole = {name for name in FILES if name.startswith("site/")}
    assert sent((build(written),), tmp_path) == (
        whole if directory else {"site/tank.py", "site/constants.py"}
    )


def test_files_that_a_simulators_file_names_are_sent_from_other_folders_too(tmp_path):
    files = {
        "feeder/master.dss": 'Redirect ..\\Common\\CODES.dss ! shared\nRedirect "../my loads.dss"',
        "common/codes.dss": "New LoadShape.day mult=(file=day.csv)\nRedirect ../feeder/master.dss",
        "common/day.csv": "1",
        "my loads.dss": "",
    }
    for name, text in (files | {"common/unused.csv": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sent((tmp_path / "feeder/master.dss",), tmp_path) == files.keys()


def test_text_that_names_a_file_from_the_working_folder_sends_it(tmp_path, monkeypatch):
    write_site(tmp_path)
    monkeypatch.chdir(tmp_path / "site")
    assert sent(({"file": "../data/rain.csv", "note": "no.file"},), tmp_path) == {"data/rain.csv"}


def test_a_full_folder_gives_a_warning_and_the_named_files_still_go(tmp_path, monkeypatch, warned):
    monkeypatch.setattr(transfer, "_MOST_BYTES", 100)
    compiled = build(write_site(tmp_path))
    (tmp_path / "site/sizes/large.bin").write_bytes(bytes(101))
    files = sent((compiled,), tmp_path)
    assert {
        "data/rain.csv",
        "site/tank.py",
        "site/sizes/area.txt",
    } <= files and "site/sizes/large.bin" not in files
    assert "large.bin" in warned()[0]


def test_a_module_beside_a_script_is_sent_with_its_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "beside_a_script.py").write_text("def rule():\n    import its_neighbour")
    (tmp_path / "its_neighbour.py").touch()
    assert sent((__import__("beside_a_script").rule,), tmp_path) == {"beside_a_script.py", "its_neighbour.py"}


def test_a_copy_at_the_same_path_is_not_taken_for_the_file(tmp_path):
    stamps = Packer((build(write_site(tmp_path)),)).stamps()
    assert has_same_files(stamps)
    (tmp_path / "data").rename(tmp_path / "moved")
    assert not has_same_files(stamps)
    shutil.copytree(tmp_path / "moved", tmp_path / "data")
    assert not has_same_files(stamps)


def test_code_that_cannot_be_pickled_is_refused_with_the_fix():
    numbers = (n for n in range(3))
    with pytest.raises(CosimError, match=r"file\.py:Name"):
        Packer((lambda: next(numbers),))
