"""The variables that a template gets in a real runtime, beside those of our imitation."""

import re
from functools import cache

from sharp_gguf.jinja.chats import WEATHER_TOOL, user
from tests.support.engines import imitated, real
from tests.support.stock import VENDORS, stock

_KNOWN_TO_RUNTIMES = {"documents", "datetime", "date_string", "eot_token", "preserve_reasoning"}
_KNOWN_TO_RUNTIMES |= {"reasoning_strength", "tool_choice", "response_format", "tools"}
# llama.cpp says `enable_thinking=true` only to a template in which it finds reasoning.
_CHAT = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}<|im_end|>
{% if m.content == 'Show.' %}VARIABLES{% endif %}
{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""
_IN_ANY_RUNTIME = [
    {},
    {"tools": []},
    {"tools": [WEATHER_TOOL]},
    {"chat_template_kwargs": {"reasoning_effort": "none"}},
    {"chat_template_kwargs": {"enable_thinking": False, "pad_token": None}},
    {"chat_template_kwargs": {"preserve_thinking": False}},
]
_IN_A_SERVER = [
    {"reasoning_effort": "none"},
    {"reasoning_effort": "low"},
    {"reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "high"}},
    {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
]


@cache
def _showing_template():
    """It prints each name that some vendor's template tests for, unless that is undefined."""
    sources = " ".join(map(stock, VENDORS))
    names = set(re.findall(r"(?<![.\w])([a-z]\w+) is (?:not |un)?defined", sources))
    names |= {*_KNOWN_TO_RUNTIMES, *re.findall(r"\b(?:bos|eos|pad|unk)_token\b", sources)}
    printing = "".join(
        f"{{% if {name} is defined %}}[{name}={{{{ {name} | tojson }}}}]{{% endif %}}"
        for name in sorted(names - {"messages", "m", "strftime_now", "raise_exception"})
    )
    return _CHAT.replace("VARIABLES", printing)


def differences(runtime):
    """For one of `REAL`: each request in which a variable differs, with the differing values."""
    text, found = _showing_template(), []
    ours = imitated(runtime, text)
    with real(runtime, text) as theirs:
        for fields in _IN_ANY_RUNTIME + ([] if runtime == "transformers" else _IN_A_SERVER):
            request = {"messages": [user("Show.")], **fields}
            left, right = (set(re.split(r"\[(?=\w+=)", way(request))) for way in (theirs, ours))
            assert len(left) > 3
            if left != right:
                found.append((fields, left - right, right - left))
    return found
