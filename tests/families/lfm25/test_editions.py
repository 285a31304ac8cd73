"""Telling a released edition of the Sharp template from anything else."""

from pathlib import Path

from sharp_gguf import read_template
from sharp_gguf.families.lfm25.editions import is_as_released
from sharp_gguf.jinja.baking import unbake
from tests.support.stock import stock

FIRST_RELEASE = Path(__file__).parents[2] / "storage/data/v1/model.bin"


def test_a_text_without_our_first_line_or_with_an_unknown_profile_is_no_release():
    _, released = unbake(read_template(FIRST_RELEASE).decode())
    assert is_as_released(released)
    assert not is_as_released(released.replace("think", "other", 1))
    assert not is_as_released(stock())
