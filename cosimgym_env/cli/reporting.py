"""`cosimgym report`."""

from cosimgym_env.cli.options import Commands


def register(commands: Commands) -> None:
    pass
