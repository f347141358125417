"""The interface that the manual shows, as lines of text, each "subject: fact".

A fact that begins with "needs" is a demand on the user. All others are promises to the user.
"""

import inspect
import io
import json
import re
from contextlib import ExitStack, closing, redirect_stdout, suppress
from importlib import import_module
from numbers import Real
from typing import Literal, get_args, get_origin, get_type_hints

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

import cosimgym_env
from cosimgym_env.cli import main
from cosimgym_env.models.catalog import find_model

MODULES = ("", ".multiagent", ".results", ".sb3")
ONE_DAY = {"start_time": "2024-01-01", "end_time": "2024-01-02", "real_period": 60}


def command(*arguments):
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        assert main(arguments) == 0
    return output.getvalue()


def of_the_command():
    for name in re.findall(r"^    (\w+)", command("--help"), re.MULTILINE):
        text = command(name, "--help")
        yield f"cosimgym: has {name}"
        for flag, choices in re.findall(r"(?<![\w-])(--?[a-z][\w-]*)(?: \{(.*?)\})?", text):
            yield f"cosimgym {name}: takes {flag}"
            yield from (f"cosimgym {name}: takes {flag} {each}" for each in choices.split(",") if each)
    yield from (f"cosimgym: takes {flag}" for flag in re.findall(r"--\w+", command("--help")))


def of_scenarios(release):
    """The keys of a scenario, the catalog's models, and the ports and timing of the bundled federates."""
    schema = json.loads(command("schema"))
    for fact in _keys(schema, "scenario", schema["$defs"]):
        yield fact
        if model := re.fullmatch(r"scenario\.federate_configs\.\*\.model: may be (.*)", fact):
            with suppress(ImportError, cosimgym_env.CosimError):  # its facts are then reported as missing
                yield from _of_model(model[1])
    for path in release.glob("scenarios/*.yaml"):
        for name, federate in cosimgym_env.ScenarioManager(path.stem).plan.federates.items():
            subject = f"federate {path.stem}.{name}"
            yield f"{subject}: has the stage {federate.stage} and the offset {federate.time_offset}"
            if name != "agent":
                yield from _ports(subject, federate)


def _keys(node, subject, definitions):
    if "$ref" in node:
        yield from _keys(definitions[node["$ref"].rpartition("/")[2]], subject, definitions)
    for alternative in [*node.get("anyOf", ()), *node.get("oneOf", ())]:
        yield from _keys(alternative, subject, definitions)
    for key, inner in node.get("properties", {}).items():
        yield f"{subject}: has {key}"
        yield from _keys(inner, f"{subject}.{key}", definitions)
    for inner in (
        node.get("items"),
        node.get("additionalProperties"),
        *node.get("patternProperties", {}).values(),
    ):
        if isinstance(inner, dict):
            yield from _keys(inner, f"{subject}.*", definitions)
    yield from (f"{subject}: needs {key}" for key in node.get("required", ()))
    yield from (f"{subject}: may be {choice}" for choice in node.get("enum", ()))
    if "const" in node:
        yield f"{subject}: may be {node['const']}"
    if isinstance(node.get("default"), Real):
        yield f"{subject}: is {float(node['default'])} by default"


def _of_model(name):
    model, subject = find_model(name), f"model {name}"
    facts = list(_signature(subject, model, positions=False))
    yield from facts
    for parameter, annotation in get_type_hints(model).items():
        yield from (f"{subject}: takes {parameter}={choice}" for choice in _choices(annotation))
    if not any(": needs " in fact for fact in facts):
        alone = ONE_DAY | {"federate_configs": {"it": {"model": name}}}
        yield from _ports(subject, cosimgym_env.ScenarioManager(alone).plan.federates["it"])


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _ports(subject, federate):
    for side, ports in (("input", federate.inputs), ("output", federate.outputs)):
        yield from (f"{subject}: has the {side} {key}, a {p.type} in {p.units}" for key, p in ports.items())


def of_python(release, words=None):
    """Exported names, and the objects that they give. With `words`, only attributes among those count."""
    for module in (import_module(f"cosimgym_env{name}") for name in MODULES):
        for name in module.__all__:
            yield f"{module.__name__}: exports {name}"
            yield from _of_export(name, getattr(module, name), words)
    spec = gym.spec("CosimGym-v0")
    yield from _signature("gym.make", load_env_creator(spec.entry_point), positions=False)
    yield from _signature("gym.make_vec", load_env_creator(spec.vector_entry_point), positions=False)
    with ExitStack() as stack:
        for subject, instance in _instances(release, stack).items():
            yield from _attributes(subject, instance, words)


def _of_export(name, exported, words):
    if inspect.isfunction(exported):
        yield from _signature(name, exported)
    elif inspect.isclass(exported) and exported.__module__.startswith("cosimgym_env"):
        for base in exported.__mro__[1:]:
            if base.__name__ in cosimgym_env.__all__ or base.__module__ == "builtins":
                yield f"{name}: is a {base.__name__}"
        if inspect.isfunction(exported.__init__):
            yield from _signature(name, exported)
        yield from _attributes(name, exported, None if name in cosimgym_env.__all__ else words)


def _attributes(subject, owner, words):
    for name in dir(owner):
        if not name.startswith("_") and (words is None or name in words):
            yield f"{subject}: has {name}"
            if inspect.isfunction(inspect.getattr_static(owner, name)):
                yield from _signature(f"{subject}.{name}", getattr(owner, name))


def _signature(subject, function, positions=True):
    yield f"{subject}: can be called"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind == parameter.VAR_POSITIONAL:
            yield f"{subject}: takes any number of arguments"
        elif parameter.kind != parameter.VAR_KEYWORD:
            yield f"{subject}: takes {parameter.name}"
            if positions and parameter.kind != parameter.KEYWORD_ONLY:
                yield f"{subject}: takes {parameter.name} at position {position}"
            if parameter.default is parameter.empty:
                yield f"{subject}: needs {parameter.name}"
            elif isinstance(parameter.default, Real):
                yield f"{subject}: takes {parameter.name}, {float(parameter.default)} by default"


def _instances(release, stack):
    """One of each kind of object that users get, or that their functions are given."""
    from cosimgym_env.multiagent import parallel_env, shared_policy_env
    from cosimgym_env.sb3 import CosimVecEnv

    found = {}

    def term(step):
        found["step"] = step
        return 0.0

    def optimum(foresight):
        found["foresight"] = foresight
        return [[0.0], [0.0]], 0.0

    short = {"agent.episode.length": 2, "agent.reward": [{"term": term}]}
    evaluation = {"baselines": ["random", "optimum"], "optimum": optimum, "episodes": 1}
    comparison = cosimgym_env.evaluate("house", overrides=short | {"evaluation": evaluation})
    envs = {
        "env": gym.make("CosimGym-v0").unwrapped,
        "vector env": gym.make_vec("CosimGym-v0", num_envs=2).unwrapped,
        "parallel env": parallel_env(),
        "CosimVecEnv": CosimVecEnv("house", 2),
        "shared policy env": shared_policy_env(),
    }
    for env in envs.values():
        stack.enter_context(closing(env)).reset()
    training = {"training.steps": 8, "training.n_envs": 8, "training.hyperparameters": {"n_steps": 8}}
    return (
        found
        | envs
        | {
            "run": cosimgym_env.train("house", training | {"agent.episode.length": 2}, progress=False),
            "policy": cosimgym_env.load_policy(release / "run"),
            "comparison": comparison,
            "score": comparison.scores["random"],
            "figure": comparison.scores["random"].figures["return"],
            "Episode": cosimgym_env.Episode(0.0),
        }
    )
