"""Measures the cases of benchmarks/cases.py in turn, each time in a new process.

    python benchmarks/run.py                      # against bare HELICS and the alternatives
    python benchmarks/run.py --against HEAD~10    # against a git revision of this package
    python benchmarks/run.py --only house "house x *" --rounds 3
    python benchmarks/run.py --soak

Absolute rates wander with the machine, so read the ratios: each is the median of the rounds' ratios.
"""

import argparse
import json
import os
import subprocess
import sys
from fnmatch import fnmatch
from statistics import median

import cases
import gymnasium as gym
import psutil
import trivial
from revisions import CHECKOUT, unpacked


def measure(name, tree=CHECKOUT):
    """Run a case on the package in the folder `tree`."""
    environment = os.environ | {"PYTHONPATH": str(tree)}
    command = [sys.executable, os.path.abspath(cases.__file__), name]
    output = subprocess.check_output(command, cwd=tree, env=environment, timeout=600)
    result = json.loads(output.splitlines()[-1])
    imported = result.pop("tree")
    if imported != str(tree):
        raise SystemExit(f"'{name}' was to measure the package in {tree}, but imported that in {imported}.")
    return result


def rate(results):
    middle = median(each["rate"] for each in results)
    return f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"


def ratio(first, second, key="rate"):
    """The median of the rounds' ratios, and their range."""
    if key not in first[0]:
        return ""
    ratios = [a[key] / b[key] for a, b in zip(first, second, strict=True)]
    return f"{median(ratios):8.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare_cases(names, rounds):
    results = {name: [] for name in names}
    for _ in range(rounds):
        for name, found in results.items():
            found.append(measure(name))
    print(f"{'':30}{'a second':>12}{'peak MB':>9}{'start s':>9}")
    for name, found in results.items():
        middle = {key: median(each[key] for each in found) for key in found[0]}
        start = f"{middle['start']:9.2f}" if "start" in middle else ""
        print(f"{name:30}{rate(found):>12}{middle['megabytes']:9.0f}{start}")
    print()
    for first, second in cases.RATIOS:
        if first in results and second in results:
            print(f"{first + ' / ' + second:52}{ratio(results[first], results[second])}")


def compare_with_revision(names, rounds, revision):
    with unpacked(revision) as earlier:
        print(f"{'a second':28}{revision:>12}{'now':>12}    {'times as fast':28}by CPU time", flush=True)
        for name in names:
            results = {earlier: [], CHECKOUT: []}
            for number in range(rounds):
                for tree in (CHECKOUT, earlier) if number % 2 else (earlier, CHECKOUT):
                    results[tree].append(measure(name, tree))
            before, now = results.values()
            ratios = f"{ratio(now, before):28}{ratio(now, before, 'cpu_rate')}"
            print(f"{name:28}{rate(before):>12}{rate(now):>12}{ratios}", flush=True)


def soak():
    print("The trivial env, in episodes of 96 steps")
    watch_memory(trivial.chain(3), {"agent.episode.length": 96}, 1_000_000)
    print("house, in one episode")
    overrides = {"real_period": "1min", "agent.episode": {"length": 500_000}, "agent.terminate": []}
    watch_memory("house", overrides, 500_000)


def watch_memory(scenario, overrides, steps):
    with gym.make("CosimGym-v0", scenario=scenario, overrides=overrides) as env:
        action, ended = env.action_space.sample() * 0, True
        for step in range(1, steps + 1):
            if ended:
                env.reset()
            ended = any(env.step(action)[2:4])
            if step % (steps // 5) == 0:
                print(f"{step:9,} steps: {psutil.Process().memory_info().rss / 1e6:.1f} MB", flush=True)


def matching(pattern):
    names = [name for name in cases.CASES if fnmatch(name, pattern)]
    if not names:
        raise argparse.ArgumentTypeError(f"'{pattern}' is none of: {'; '.join(cases.CASES)}")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", metavar="REV", help="compare the checkout with this git revision")
    parser.add_argument("--only", nargs="+", type=matching, metavar="CASE", help="names; * is any text")
    parser.add_argument("--rounds", type=int, help="default: 5, or 3 with --against")
    parser.add_argument("--soak", action="store_true", help="watch memory over many steps instead")
    arguments = parser.parse_args()
    chosen = list(dict.fromkeys(name for names in arguments.only or () for name in names))
    if arguments.soak:
        soak()
    elif arguments.against:
        compare_with_revision(chosen or cases.AGAINST, arguments.rounds or 3, arguments.against)
    else:
        compare_cases(chosen or list(cases.CASES), arguments.rounds or 5)


if __name__ == "__main__":
    main()
