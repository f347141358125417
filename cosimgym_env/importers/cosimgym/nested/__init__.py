"""The original CosimGym's nested format, translated to the short form ahead of validation."""

from cosimgym_env.importers.cosimgym.nested.translation import (
    is_nested,
    is_short_key,
    translate,
    with_room_for_episodes,
)

__all__ = ["is_nested", "is_short_key", "translate", "with_room_for_episodes"]
