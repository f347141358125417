"""What the commands print and write: whole files, and no password."""

import os
import resource
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from cosimgym_env import ScenarioError, ScenarioManager
from cosimgym_env.cli import main
from cosimgym_env.passwords import public
from cosimgym_env.whole_files import replacing

URL = "redis://:s3cret@127.0.0.1:1/0"
QUICK = ["--set=evaluation.baselines=[random]", "--set=evaluation.episodes=1", "--set=agent.episode.length=2"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with patch("sys.dont_write_bytecode", True):  # or Python would leave cut .pyc files
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files():
    return {path.name: path.read_text() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "earlier"),
    [
        (["run", "spring", "-o", "out.csv"], "out.csv"),
        (["plan", "house", "--svg", "out.svg"], "out.svg"),
        (["evaluate", "house", *QUICK, "-o", "out.json"], "out.json"),
        (["convert", "house", "-o", "out.yaml"], "draft-out.yaml"),
        (["new", "out"], "other"),
    ],
)
def test_a_full_disk_leaves_the_folder_as_it_was(capsys, command, earlier):
    Path(earlier).write_text("earlier")
    with full_disk():
        assert main(command) == 1
    assert command[-1] in capsys.readouterr().err
    assert files() == {earlier: "earlier"}
    assert main(command) == 0


def test_a_replaced_file_keeps_its_link_and_its_mode():
    Path("private.csv").touch(0o600)
    Path("out.csv").symlink_to("private.csv")
    assert main(["run", "spring", "-o", "out.csv"]) == 0
    assert Path("out.csv").is_symlink() and files()["private.csv"].startswith("time,")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "command",
    [
        ["evaluate", "house", *QUICK, f"--vary=redis_url={URL},{URL}1", "-o", "out.json", "-o", "out.tex"],
        ["evaluate", "house", f"--vary=redis_url={URL},redis://:s3cret/x@127.0.0.1"],
        ["evaluate", "house", f"--vary=redis_url:{URL}"],
        ["convert", "house", f"--set=redis_url={URL}"],
        ["convert", "house", "--set=redis_url=redis://127.0.0.1?password=s3cret", "-o", "out.yaml"],
        ["plan", "house", f"--set=redis_url:{URL}"],
        ["plan", "house", f"--sett=redis_url={URL}"],
    ],
)
def test_no_command_shows_the_password_of_redis(capsys, caplog, command):
    with suppress(SystemExit):
        main(command)
    shown = "".join([*capsys.readouterr(), caplog.text, *files().values()])
    assert "redis://127.0.0.1" in shown and "s3c" not in shown


@pytest.mark.parametrize("key", ["broker", "placement", "step_timeout", "federate_configs.building.model"])
def test_an_error_does_not_quote_a_url_that_stands_under_another_key(key):
    with pytest.raises(ScenarioError, match=key) as raised:
        ScenarioManager("house", {key: URL})
    assert "s3c" not in str(raised.value)


@pytest.mark.parametrize("command", [["plan", "--json"], ["convert"]])
def test_a_programs_passwords_are_not_printed(capsys, command):
    program = {"command": ["meter", "db://me:s3cret@127.0.0.1"], "env": {"DB_PASSWORD": "s3cret"}}
    span = {"start_time": "2024-01-01", "end_time": "2024-01-02", "real_period": "1h"}
    Path("s.yaml").write_text(yaml.dump(span | {"federate_configs": {"a": program | {"publishes": ["y"]}}}))
    assert main([*command, "s.yaml"]) == 0
    shown = capsys.readouterr().out
    assert "db://127.0.0.1" in shown and "s3c" not in shown


@pytest.mark.parametrize("password", ["s3cret", "s3/c", "s3#c", "s3?c", "s3@c", "s3 c"])
def test_a_password_is_removed_whatever_characters_it_has(password):
    assert public(f"redis://me:{password}@host:1/0") == "redis://host:1/0"
    assert public(f"redis://host:1/0?password={password}") == "redis://host:1/0"


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("table.csv")
    with open(os.open("table.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with replacing(Path("table.csv")) as draft:
            draft.write_text("rows")
        assert reader.read() == "rows" and Path("table.csv").is_fifo()
