"""mlx-lm lets empty arguments through, and refuses any others that are not JSON."""

import pytest

from sharp_gguf.jinja.chats import assistant, call, result, user
from sharp_gguf.runtimes.known import named
from sharp_gguf.runtimes.openai_requests import request_in


@pytest.mark.parametrize(
    ("first", "second", "refuses", "number"),
    [("", "{broken", True, 4), ("{broken", "", True, 2), ("", "", False, 2)],
)
def test_empty_arguments_do_not_hide_broken_ones(first, second, refuses, number):
    messages = [user()]
    for arguments in (first, second):
        messages += [assistant("", call("weather", arguments)), result("4")]
    (mlx_lm,) = named("mlx-lm")
    (fault,) = mlx_lm.request_faults(request_in(messages, {}), frozenset())
    assert fault.refuses is refuses
    assert f"message {number}," in fault.cause
