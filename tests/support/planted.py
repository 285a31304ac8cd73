"""One fault for each rule, planted in vendors' templates and in their models' headers.

The benchmark gives the same faults to the peers.
"""

import re
from dataclasses import dataclass, field, replace

from tests.support.files import ARRAY, BOOL, INT32, KEY, STRING, UINT32, Gguf
from tests.support.stock import stock

CONTROL, NORMAL = 3, 1
_MARKER = re.compile(
    r"<[|\uff5c][^<>\s'\"]+>|<\w+\|>|<(?:start|end)_of_\w+>|</?think>|\[/?[A-Z_]{4,}\]"
)


@dataclass(frozen=True)
class Model:
    """A template with a vocabulary that suits it."""

    text: str
    opener: str
    """A marker that frames its turns."""
    closer: str
    bos: str = "<bos>"
    changed: dict = field(default_factory=dict)
    """By token: its type, or None to leave it out."""
    eos: str | None = None
    stops_too_at: str | None = None
    adds_bos: bool | None = True
    pre: bytes | None = b"lfm2"

    def tokens(self):
        found = [self.bos, "<|endoftext|>", self.closer, *_MARKER.findall(self.text)]
        typed = dict.fromkeys(found, CONTROL) | self.changed
        return {token: kind for token, kind in typed.items() if kind}

    def write(self, path):
        tokens = self.tokens()
        names = list(tokens)
        entries = {
            "general.architecture": b"llama",
            "tokenizer.ggml.model": b"gpt2",
            "tokenizer.ggml.pre": self.pre,
            "tokenizer.ggml.tokens": (ARRAY, (STRING, [name.encode() for name in names])),
            "tokenizer.ggml.token_type": (ARRAY, (INT32, list(tokens.values()))),
            "tokenizer.ggml.bos_token_id": (UINT32, 0),
            "tokenizer.ggml.eos_token_id": (UINT32, names.index(self.eos or self.closer)),
            "tokenizer.ggml.eot_token_id": self.stops_too_at
            and (UINT32, names.index(self.stops_too_at)),
            "tokenizer.ggml.add_bos_token": self.adds_bos and (BOOL, 1),
            KEY: self.text.encode(),
        }
        return Gguf({}).having(entries).write(path)

    def after(self, prelude):
        return replace(self, text=prelude + self.text)


_PLAIN = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}<|im_end|>
{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""
"""No vendor's template without tools prints calls, or is sound in every field of reasoning."""
_WITH_IDS = _PLAIN.replace("{{ m.content }}", "{{ m.tool_call_id }}{{ m.content }}")
_WITH_IDS = _WITH_IDS.replace("c.function", "c")


def vendors():
    return {
        "qwen3": Model(stock("qwen3"), "<|im_start|>", "<|im_end|>"),
        "qwen3_8": Model(stock("qwen3_8"), "<|im_start|>", "<|im_end|>"),
        "llama3_2": Model(stock("llama3_2"), "<|start_header_id|>", "<|eot_id|>"),
        "gemma3": Model(stock("gemma3"), "<start_of_turn>", "<end_of_turn>"),
        "gemma4": Model(stock("gemma4_v10"), "<|turn>", "<turn|>"),
        "nemotron": Model(stock("nemotron_3_nano"), "<|im_start|>", "<|im_end|>"),
        "phi4": Model(stock("phi4"), "<|im_start|>", "<|im_end|>"),
        "gptoss": Model(stock("gptoss"), "<|constrain|>", "<|return|>"),
        "qwen2_5_vl": Model(stock("qwen2_5_vl"), "<|im_start|>", "<|im_end|>"),
        "plain": Model(_PLAIN, "<|im_start|>", "<|im_end|>"),
        "ids": Model(_WITH_IDS, "<|im_start|>", "<|im_end|>"),
        "mistral": Model(stock("mistral_medium_3_5_v2"), "[INST]", "</s>"),
    }


def _dropping(condition):
    """The template never sees the messages for which `condition` holds."""
    return lambda model: model.after(
        "{% set kept = namespace(all=[]) %}{% for m in messages %}"
        f"{{% if not ({condition}) %}}{{% set kept.all = kept.all + [m] %}}{{% endif %}}"
        "{% endfor %}{% set messages = kept.all %}"
    )


def _raising(condition):
    return lambda model: model.after(
        f"{{% for m in messages %}}{{% if {condition} %}}{{{{ raise_exception('No.') }}}}"
        "{% endif %}{% endfor %}"
    )


def _renaming_the_closer(model):
    text = model.text.replace(model.closer, "<|done|>").replace("eos_token", "'<|done|>'")
    return replace(model, text=text, closer="<|done|>", eos="<|endoftext|>")


def _cutting_at_the_tag(model):
    return model.after(
        "{% set cut = namespace(all=[]) %}{% for m in messages %}{% set cut.all = cut.all + "
        "[{'role': m.role, 'content': m.content.split('</think>')[-1]} "
        "if m.content is string and '</think>' in m.content else m] %}{% endfor %}"
        "{% set messages = cut.all %}"
    )


_LIST = "m.content is iterable and m.content is not string and m.content"
FAULTS = {
    "renders": _raising("m.role == 'user'"),
    "history": lambda model: model.after(
        "{% set messages = messages[-1:] if messages[-2:][0].role == 'assistant' else messages %}"
    ),
    "generation-prompt": lambda model: model.after("{% set add_generation_prompt = false %}"),
    "system": _dropping("m.role == 'system' and loop.first"),
    "bos": lambda model: model.after("{{ bos_token }}" * (2 - ("bos_token" in model.text))),
    "stop-ids": lambda model: replace(model, changed={"e": NORMAL}, stops_too_at="e"),
    "turn-end": _renaming_the_closer,
    "control-tokens": lambda model: replace(model, changed={model.opener: NORMAL}),
    "tokenizer": lambda model: replace(model, eos="<|endoftext|>"),
    "pre-tokenizer": lambda model: replace(model, pre=None),
    "developer": _dropping("m.role == 'developer'"),
    "late-system": _raising(
        "m.role == 'system' and not loop.first and loop.previtem.role != 'system'"
    ),
    "two-systems": _dropping(
        "m.role == 'system' and loop.index == 2 and loop.previtem.role == 'system'"
    ),
    "repeated-role": _dropping(
        "m.role == 'user' and not loop.first and loop.previtem.role == 'user'"
    ),
    "null-content": _raising("m.role == 'assistant' and not (m.content is string or m.content)"),
    "text-parts": _dropping(f"m.role == 'assistant' and {_LIST}"),
    "attachments": _raising(f"{_LIST} and m.content[0].type == 'input_audio'"),
    "think-mention": _cutting_at_the_tag,
    "inline-reasoning": _dropping("m.content is string and m.content.startswith('<think>')"),
    "tools": lambda model: model.after("{% if tools %}{{ tools[0].name + '' }}{% endif %}"),
    "tool-loop": lambda model: _dropping("m.role == 'tool' and tools")(model),
    "tool-turns": _dropping("m.role == 'tool'"),
    "tool-schemas": lambda model: model.after(
        "{% for t in tools or [] %}{% set said = t.function.description + '' %}{% endfor %}"
    ),
    "call-ids": _raising("m.role == 'tool' and m.tool_call_id | length != 9"),
    "call-text": _raising("m.tool_calls and m.content"),
    "server-drops": lambda model: model.after("{# <|channel|> #}"),
    "reasoning-field": _raising("m.tool_calls and m.content and m.reasoning_content"),
    "role-order": _raising("m.role == 'assistant' and loop.first"),
    "result-pairing": _raising("m.role == 'tool' and not m.tool_call_id"),
    "odd-arguments": _raising("m.tool_calls and m.tool_calls[0].function.arguments[0]"),
    "effort": lambda model: model.after(
        "{{ raise_exception('No.') if reasoning_effort is defined and reasoning_effort == 'max' }}"
    ),
    "string-arguments": lambda model: model.after(
        "{% for m in messages %}{% for c in m.tool_calls or [] %}"
        "{{ '!' if c.function.arguments is string }}{% endfor %}{% endfor %}"
    ),
    "engines": lambda model: model.after("{% if unused %}{{ unused | wordcount }}{% endif %}"),
    "simple-requests": _dropping("tools and messages | length == 3 and m.content == 'Answer-one'"),
}
# Where the vendor has the fault already, or the rule does not apply, none can be planted.
PLANTED_IN = {
    "turn-end": ["qwen3", "qwen3_8", "llama3_2", "gemma3", "gemma4", "nemotron", "phi4", "mistral"],
    "control-tokens": ["qwen3", "llama3_2", "gemma3", "gemma4", "nemotron", "phi4", "mistral"],
    "generation-prompt": ["qwen3", "llama3_2", "gemma3", "gemma4", "nemotron", "phi4"],
    "tokenizer": ["qwen3", "llama3_2", "gemma3", "gemma4", "phi4"],
    "developer": ["gemma4", "gptoss", "mistral"],
    "late-system": ["qwen3", "llama3_2", "gemma4", "phi4"],
    "two-systems": ["qwen3", "llama3_2", "gemma4", "phi4"],
    "repeated-role": ["qwen3", "llama3_2", "gemma4", "phi4"],
    "null-content": ["qwen3", "qwen3_8", "gemma4"],
    "text-parts": ["qwen3_8", "qwen2_5_vl"],
    "attachments": ["qwen3", "gemma3"],
    "think-mention": ["qwen3", "qwen3_8", "llama3_2", "gemma3", "phi4"],
    "tools": ["qwen3", "qwen3_8", "llama3_2", "gemma4", "mistral"],
    "tool-loop": ["qwen3_8", "gemma4", "mistral"],
    "inline-reasoning": ["qwen3", "llama3_2"],
    "server-drops": ["qwen3"],
    "simple-requests": ["qwen3"],
    "pre-tokenizer": ["qwen3", "llama3_2"],
    "tool-turns": ["plain"],
    "tool-schemas": ["qwen3", "llama3_2", "mistral"],
    "call-ids": ["qwen3", "gemma4", "gptoss"],
    "call-text": ["qwen3", "qwen3_8", "mistral"],
    "reasoning-field": ["plain"],
    "role-order": ["qwen3", "nemotron"],
    "result-pairing": ["ids"],
    "odd-arguments": ["plain"],
    "effort": ["qwen3", "gptoss"],
    "string-arguments": ["qwen3"],
    "engines": ["qwen3", "gemma3", "phi4", "mistral"],
}


def planted():
    """Each rule's id, a vendor's name, and that vendor's model with the rule's fault."""
    models = vendors()
    for rule, plant in FAULTS.items():
        for name in PLANTED_IN.get(rule, [name for name in models if name != "ids"]):
            yield rule, name, plant(models[name])
