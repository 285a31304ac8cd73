"""The refusals of a choice that the bundled template and all others have in common."""

import json
from collections.abc import Collection

from sharp_gguf.errors import RefusedError, UnsupportedError


def no_switch(level: str, levels: Collection[str]) -> UnsupportedError:
    """Return the error for a level of thinking that a template lacks. It has only `levels`."""
    if levels:
        return UnsupportedError(
            f"its template has no --thinking {level}, only: {', '.join(levels)}",
            advice="--thinking auto leaves it to the template.",
        )
    return UnsupportedError(
        "its template has no switch for thinking: no kwarg changes the prompt in that way",
        advice="To close `<think>` for such a model is no cure, as it may reason all the same. "
        "--thinking auto leaves it to the template.",
    )


def spoils_the_cache(key: str, value: object) -> RefusedError:
    """Return the error for a baked kwarg that works against `--keep-cache`."""
    return RefusedError(
        f"the cache cannot be kept with {key}={json.dumps(value)} in the template",
        advice=f"To keep the cache, give --drop {key}. To have that value, give --no-keep-cache.",
    )
