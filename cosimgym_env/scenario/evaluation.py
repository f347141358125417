"""The keys of `evaluation`, which `cosimgym evaluate` reads."""

from cosimgym_env.scenario.block import Block


class Evaluation(Block):
    pass
