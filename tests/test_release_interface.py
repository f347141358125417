"""What the manual of an earlier release showed is still there, or CHANGELOG.md has the upgrade step."""

import re
import runpy

import pytest

from cosimgym_env import ScenarioManager
from cosimgym_env.scenario.load import load
from paths import ROOT
from releases import RELEASES, interface

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
#: The facts that have been broken on purpose, by the name under which CHANGELOG.md has their upgrade step.
BREAKS = {
    "cosimgym_env.model": r"cosimgym_env\.model: .*|require: .*",
    "training.blend": r"scenario\.training(: has blend|\.blend: .*)",
    "rt_lag: 0.2": r"scenario\..*\.rt_lag: is 0\.2 by default",
    "Episode.next_timestamp": r"Episode: .*next_timestamp.*",
    "Model.begin_step": r"(Model|Source)(: has begin_step|\.begin_step: .*)",
}


def broken_promises(promised, present):
    def needs(facts):
        return {fact for fact in facts if ": needs " in fact}

    def subject(fact):
        return fact.partition(": ")[0]

    known = set(map(subject, promised))
    lost = promised - needs(promised) - present
    added = {fact for fact in needs(present) - promised if subject(fact) in known}
    return sorted(f"no longer true: {fact}" for fact in lost) + sorted(f"new: {fact}" for fact in added)


@each_release
def test_the_interface_is_kept(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    promised = set((release / "interface.txt").read_text().splitlines())
    promised = {fact for fact in promised if not any(re.fullmatch(each, fact) for each in BREAKS.values())}
    present = {*interface.of_python(release), *interface.of_scenarios(release), *interface.of_the_command()}
    assert "\n".join(broken_promises(promised, present)) == ""


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_has_its_upgrade_step(name):
    steps = re.findall(r"^### Upgrade steps\n(.*?)^#", (ROOT / "CHANGELOG.md").read_text(), re.M | re.S)
    assert f"`{name}`" in "".join(steps)


def test_a_lost_name_and_a_newly_needed_argument_are_caught():
    promised = {"f: takes a", "f: needs a", "f: takes b"}
    assert broken_promises(promised, {"f: takes a", "f: takes b", "f: takes c", "g: needs d"}) == []
    assert broken_promises(promised, {"f: takes a", "f: needs c"}) == [
        "no longer true: f: takes b",
        "new: f: needs c",
    ]


@each_release
def test_the_scenario_files_plan_and_find_the_code_that_they_name(release):
    """A stored run holds such a file, and names the bundled data and code from it."""
    for path in release.glob("scenarios/*.yaml"):
        assert ScenarioManager(path, {"folder": "bundled"}).plan.name == path.stem
        for file, name in re.findall(r"(\w+\.py):(\w+)", str(load(path, {"folder": "bundled"}).data)):
            assert callable(runpy.run_path(ROOT / "scenarios" / file)[name])
