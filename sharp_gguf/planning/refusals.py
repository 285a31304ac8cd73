"""The refusals of a choice that the bundled template and all others have in common."""

import json
from collections.abc import Collection

from sharp_gguf.errors import RefusedError, UnsupportedError


def no_switch(level: str, levels: Collection[str]) -> UnsupportedError:
    """Return the error for a level of thinking that a template lacks. It has only `levels`."""
    if levels:
        return UnsupportedError(
            f"its template has no --thinking {level}, only: {', '.join(levels)}",
            advice="Choose one of those, or --thinking auto to let each request decide.",
        )
    return UnsupportedError(
        "its template has no switch for thinking, so --thinking cannot change whether it thinks",
        advice="Use --thinking auto, or leave the option out.",
    )


def spoils_the_cache(key: str, value: object) -> RefusedError:
    """Return the error for a baked kwarg that works against `--keep-cache`."""
    return RefusedError(
        f"--keep-cache cannot work while the template sets {key}={json.dumps(value)}",
        advice=f"To keep the cache, do without that value: --drop {key} takes an earlier one back. "
        "To have the value, give --no-keep-cache.",
    )
