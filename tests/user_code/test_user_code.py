"""A user's file gets its own neighbours, and their latest code."""

import pickle
import subprocess
import sys

import pytest

from cosimgym_env import CosimError
from cosimgym_env.user_code import load, source_files, users_code


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return f"{folder / 'm.py'}:gain"


#: Ways for m.py to reach the constant K, which is in the last file.
LAYOUTS = {
    "top": {"m.py": "from params import K\ndef gain(): return K", "params.py": "K = {}"},
    "late": {"m.py": "def gain():\n import params\n return params.K", "params.py": "K = {}"},
    "chain": {"m.py": "from middle import gain", "middle.py": "import params as p\ngain = lambda: p.K"}
    | {"params.py": "K = {}"},
    "cycle": {"m.py": "import params\ndef gain(): return params.K", "params.py": "import m\nK = {}"},
    "package": {"m.py": "import lib.inner\ndef gain(): return lib.inner.K", "lib/__init__.py": ""}
    | {
        "lib/inner.py": "from .deep.k import K",
        "lib/deep/k.py": "from params import K",
        "params.py": "K = {}",
    },
    "folder": {"m.py": "from lib import params\ndef gain(): return params.K", "lib/params.py": "K = {}"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_file_gets_its_own_neighbours_and_their_edits(tmp_path, layout):
    def written(folder, value):
        return write(tmp_path / folder, {name: text.format(value) for name, text in LAYOUTS[layout].items()})

    first, second, edited = load(written("a", 1)), load(written("b", 2)), load(written("a", 3))
    assert (first(), second(), edited()) == (1, 2, 3)
    assert load(written("a", 3)) is edited
    listed = source_files(written("a", 3))
    assert listed[0].name == "m.py"
    assert sorted(listed) == sorted(tmp_path / "a" / name for name in LAYOUTS[layout])


def test_a_neighbour_that_is_imported_by_a_call_is_its_own_too(tmp_path):
    code = "import importlib\nK = importlib.import_module('called').K\ndef gain(): return K"
    gains = [load(write(tmp_path / str(k), {"m.py": code, "called.py": f"K = {k}"})) for k in (1, 2)]
    assert [gain() for gain in gains] == [1, 2]


def test_two_files_of_a_folder_share_a_neighbour(tmp_path):
    code = "from shared import Gain as gain"
    reference = write(tmp_path, {"m.py": code, "n.py": code, "shared.py": "class Gain: pass"})
    assert load(reference) is load(reference.replace("m.py", "n.py"))


def test_a_neighbour_that_the_script_imported_is_shared_with_it_only(tmp_path, monkeypatch):
    code = "import tuned\ndef gain(): return tuned.K"
    own, other = (write(tmp_path / name, {"m.py": code, "tuned.py": "K = 1"}) for name in "ab")
    monkeypatch.syspath_prepend(tmp_path / "a")
    __import__("tuned").K = 5
    try:
        assert (load(own)(), load(other)()) == (5, 1)
    finally:
        del sys.modules["tuned"]


def test_a_data_folder_hides_no_library(tmp_path):
    reference = write(tmp_path, {"m.py": "from numpy import pi as gain", "numpy/values.csv": ""})
    assert load(reference) == pytest.approx(3.14159, abs=1e-5)


def test_objects_unpickle_in_a_process_that_has_loaded_the_file(tmp_path):
    code = "class Own: pass\ndef gain():\n from parts import Part\n return Own(), Part()"
    reference = write(tmp_path, {"m.py": code, "parts.py": "class Part: size = 7"})
    script = f"""
import pickle, sys
from cosimgym_env.user_code import load
load({reference!r})
sys.exit(pickle.load(sys.stdin.buffer)[1].size)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], input=pickle.dumps(load(reference)())).returncode == 7
    )


def test_an_error_in_a_neighbour_names_its_line_and_can_be_mended(tmp_path):
    reference = write(tmp_path, {"m.py": "from params import gain", "params.py": "\ngain = 1 / 0"})
    with pytest.raises(CosimError, match=r"ZeroDivisionError.*params\.py, line 2"), users_code("loading"):
        load(reference)
    assert load(write(tmp_path, {"params.py": "\ngain = 1 / 2"})) == 0.5
