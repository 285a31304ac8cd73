"""`check` tries each behaviour of Sharp in each profile that has it."""

import pytest

from sharp_gguf.families.lfm25.probes import sharp_probes
from sharp_gguf.families.lfm25.profiles import PROFILES
from tests.support.engines import in_transformers, sharp

COUNTS = {
    "developer": 2,
    "think-mention": 3,
    "opening-tag": 1,
    "attachments": 5,
    "terseness": 3,
    "terse-switch": 2,
    "stand-down": 3,
    "wire-format": 14,
}
COUNTS_BY_PROFILE = {
    "think": COUNTS | {"think-mention": 4},
    "standard": COUNTS,
    "early": COUNTS | {"wire-format": 13},
    "vision": COUNTS,
}


def test_no_probe_drops_out():
    """A probe that is left out fails nothing, so only its count can show that it is gone."""
    counts = {
        name: {rule: len(probes) for rule, probes in sharp_probes(profile).items()}
        for name, profile in PROFILES.items()
    }
    assert counts == COUNTS_BY_PROFILE


@pytest.mark.parametrize("profile", COUNTS_BY_PROFILE)
@pytest.mark.parametrize("pinned", [None, True, False])
def test_each_written_out_prompt_is_what_transformers_makes_of_sharp(profile, pinned):
    text = sharp(profile, terse=False, prompt="Be brief.")
    pins = {} if pinned is None else {"preserve_thinking": pinned}
    for probes in sharp_probes(PROFILES[profile], pinned).values():
        for name, probe in probes.items():
            terse_prompt = "Be brief." if probe.chat.kwargs.get("terse") else ""
            prompt = in_transformers(text, probe.chat.context() | pins)
            assert prompt == probe.expected(terse_prompt, default_system=""), name
