"""A pass that runs alone, as in a search for mends, acts as it does in a stored overlay."""

import pytest

from sharp_gguf.jinja.sandbox import Program
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.passes import Overlay, steps_for

PRINTS_JSON = "{{ messages | tojson }}"


@pytest.fixture(scope="module")
def stored():
    return Program(Overlay(mends=[mends.DEVELOPER("first")]).put_on(PRINTS_JSON, ()))


@pytest.mark.parametrize("field_count", [0, 4, 92, 93, 200])
def test_a_message_with_many_fields_is_mended_or_left_alike(stored, field_count):
    fields = {f"field{number}": number for number in range(field_count)}
    messages = [{"role": "developer", "content": "a", **fields}, {"role": "user", "content": "b"}]
    request = {"messages": messages, "eos_token": "</s>"}
    alone = Program(PRINTS_JSON).render(
        request, steps=steps_for(frozenset([mends.DEVELOPER("first")]))
    )
    assert alone.text == stored.render(request).text
    # 96 pairs fit, four of which are the old and the new role and content.
    assert ('"developer"' in alone.text) == (field_count > 92)
