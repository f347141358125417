"""Both generations of `reinforcement_learning_config`, read into one shape."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any

from cosimgym_env.errors import suggest
from cosimgym_env.importers.cosimgym.nested.section import Section, given
from cosimgym_env.scenario.problems import Place

_ONLINE = "an agent learns from the running federation"
_FORCED = "an episode's first observation is the models' real initial state, which init_state sets"
_CHECKPOINTS = "the original's checkpoints cannot be loaded"
_NOTHING = ("none", "None", "null")
_MODES = {"full": "full", "rolling": "rolling", "none": "none", "soft": "none"}


@dataclass
class Entry:
    """An observation or action: its dotted key, where that stands, and its settings by their newer names."""

    key: str
    place: Place
    settings: dict[str, Any]


@dataclass
class Task:
    """What `reinforcement_learning_config` asks for, in either generation. `root` is that mapping."""

    root: Section
    observations: list[Entry]
    actions: list[Entry]
    reward: str | None
    #: The mappings that hold the algorithm's settings.
    tuning: list[Section]
    episode: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    evaluate_every: int | None = None
    tests: int | None = None


def read_task(root: Section) -> Task:
    root.problems.origins["agent",] = root.problems.origins["training",] = root.place
    return _newer(root) if root.data.keys() & {"environment", "run"} else _older(root)


def _newer(root: Section) -> Task:
    environment, agent, run = root.part("environment"), root.part("agent"), root.part("run")
    observations, actions = [], []
    for key, each in environment.part("observations").parts().items():
        each.drop("reset_default", "bounds")
        each.allow("space", "box", reason="observations are a Box")
        observations.append(Entry(key, each.place, each.pick("causality", "history", "role")))
    for key, each in environment.part("actions").parts().items():
        actions.append(Entry(key, each.place, each.pick("space", "bounds", "bins")))
    environment.allow("termination", reason="convert the file without it, and add `terminate` conditions")
    reward = environment.get("reward", str, at=("agent", "reward", 0))
    task = Task(root, observations, actions, reward, [agent.part("hyperparameters"), agent.part("params")])

    run.allow("mode", "online", reason=_ONLINE)
    train, test, evaluation = run.part("train"), run.part("test"), run.part("eval")
    train.drop("deterministic")
    train.allow("checkpoint", *_NOTHING, reason=_CHECKPOINTS)
    _train(task, train, "episodes")
    _test(task, test, "episode_length", "checkpoint", test.count("episodes") or 1)
    reset = environment.part("reset")
    reset.ignore("force_defaults", reason=_FORCED)
    _reset(task, reset, "mode", "period")
    evaluation.drop("episodes", "deterministic")
    task.evaluate_every = evaluation.count("every_steps")
    experiment = root.part("experiment")
    experiment.drop("name", "checkpoint", "logging")
    experiment.allow("offline", reason=_ONLINE)
    return task


def _older(root: Section) -> Task:
    agent, training = root.part("agent"), root.part("training")
    env = agent.part("env")
    env.drop("reset_observation_defaults")
    env.ignore("force_reset_observation_defaults", reason=_FORCED)
    env.ignore(
        "action_space_remapping", reason="the original does not use it either; write action_boundaries"
    )
    observations = _entries(
        env, "observations", causality="observation_causality", history="include_prev_obs"
    )
    for each in _entries(env, "additional_observations", causality="additional_observation_causality"):
        observations.append(Entry(each.key, each.place, {"role": "extra"}))
    actions = _entries(
        env, "actions", space="action_spaces_type", bins="action_bins", bounds="action_boundaries"
    )
    reward = agent.get("reward_function", str, at=("agent", "reward", 0))
    task = Task(root, observations, actions, reward, [agent.part("hyperparameters"), training])

    training.allow("mode", "online", reason=_ONLINE)
    _train(task, training, "n_episodes")
    _test(task, root.part("test"), "total_steps", "checkpoint_path", None)
    _reset(task, training, "reset_mode", "reset_period")
    root.drop("checkpointing", "logging")
    return task


def _entries(env: Section, key: str, **parallel: str) -> list[Entry]:
    """One for each item of a list, with its settings from the lists that run parallel to it."""
    keys = env.get(key, list) or []
    entries = [Entry(str(each), (*env.place, key, index), {}) for index, each in enumerate(keys)]
    for setting, name in parallel.items():
        values = env.get(name, list) or []
        if values and len(values) != len(keys):
            env.refuse((name,), f"it has {len(values)} entries, but {key} has {len(keys)}; give one for each")
        for entry, value in zip(entries, values, strict=False):
            entry.settings |= given({setting: value})
    return entries


def _train(task: Task, train: Section, episodes_key: str) -> None:
    length, episodes = train.count("episode_length"), train.count(episodes_key)
    task.episode = given({"length": length})
    task.steps = length * episodes if length and episodes else None


def _test(task: Task, test: Section, length_key: str, checkpoint_key: str, episodes: int | None) -> None:
    """Without `episodes`, the length is that of the whole test."""
    test.allow(checkpoint_key, *_NOTHING, reason=_CHECKPOINTS)
    if test.get("deterministic") is False:
        test.refuse(("deterministic",), "false is not supported: a policy is evaluated without its noise")
    if steps := test.count(length_key):
        length = task.episode.setdefault("length", steps)
        task.tests = episodes or ceil(steps / length)
        if steps != length and (episodes or steps % length):
            test.problems.warn(
                (*test.place, length_key),
                f"`cosimgym evaluate` runs whole episodes of {length} steps; for this length, "
                f"give it --set agent.episode.length={steps}",
            )


def _reset(task: Task, section: Section, mode_key: str, period_key: str) -> None:
    mode, window = section.get(mode_key, str) or "full", section.count("rolling_window")
    section.allow(period_key, task.episode.get("length"), reason="models reset when an episode begins")
    if mode not in _MODES:
        section.refuse((mode_key,), f"'{mode}' is not supported. {suggest(mode, _MODES)}")
    elif mode != "full":
        task.episode |= given(
            {"reset": _MODES[mode], "rolling_window": window if mode == "rolling" else None}
        )
