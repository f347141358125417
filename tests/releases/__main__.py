"""Stores what a release promises in tests/stored/release-NAME. Run it once, on a checkout of that release:

PYTHONPATH=CHECKOUT:tests python -P -m releases NAME
"""

import json
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cosimgym_env
from releases import STORED, behaviour, interface

TRAINING = {
    "training.steps": 512,
    "training.n_envs": 8,
    "training.evaluations": 2,
    "training.hyperparameters.n_steps": 16,
    "training.hyperparameters.batch_size": 64,
    "training.hyperparameters.policy_kwargs.net_arch": [8],
}
#: The default recipe, with all its parts.
DERIVED = TRAINING | {"training.derive": True, "training.imitation_episodes": 2}


def documented_words(checkout):
    pages = [checkout / "README.md", *checkout.glob("docs/*.md")]
    code = re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text() for page in pages), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code))) - {"of", "venv"}  # attributes only by coincidence


def store(folder, checkout):
    (folder / "scenarios").mkdir(parents=True)
    for path in checkout.glob("scenarios/*.yaml"):
        shutil.copy(path, folder / "scenarios")
    interface.command("new", str(folder / "study"))
    run = cosimgym_env.train("house", TRAINING, folder=folder / "run", progress=False)
    derived = cosimgym_env.train(
        "house", {"training": {}} | DERIVED, folder=folder / "run-derived", progress=False
    )
    behaviour.record(folder / "recording")

    for name, scores in {
        "scores.json": behaviour.compare(run.folder),
        "scores-derived.json": behaviour.compare(derived.folder),
        "grid.json": behaviour.compare_in_a_grid(run.folder),
    }.items():
        (folder / name).write_text(json.dumps(json.loads(scores.to_json())) + "\n")
    arrays = {
        f"{case}:{key}": values
        for case in behaviour.cases(folder)
        for key, values in behaviour.observe(case, folder).items()
    }
    np.savez_compressed(folder / "trajectories.npz", **arrays)
    words = documented_words(checkout)
    facts = [
        *interface.of_python(folder, words),
        *interface.of_scenarios(folder),
        *interface.of_the_command(),
    ]
    (folder / "interface.txt").write_text("\n".join(sorted(set(facts))) + "\n")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    checkout = Path(cosimgym_env.__file__).resolve().parents[1]
    folder = STORED.resolve() / f"release-{name}"
    with TemporaryDirectory() as scratch, chdir(scratch):
        store(folder, checkout)
    print(f"Wrote {folder} from {checkout}")
