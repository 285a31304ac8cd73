"""Seeded random conversations that meet none of Sharp's changes."""

from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, result, say, text_part

WORDS = [*"a \n\r\t'\"\\é語🙂", "Oslo", "{{", "<b>", "<think>"]
AWKWARD_TEXT = (
    'Say "hi", it\'s \\n \\ \\u0041\t{{ 1 }} {% endif %} {# a #} -%} {%- x\n'
    "  {% generation %}\r\n\n100% é 語 مرحبا 🙂 \u2028 \\"
)
EVERY_JSON_TYPE = {
    "nothing": None,
    "flag": False,
    "count": -7,
    "share": 0.25,
    "text": AWKWARD_TEXT.replace("\u2028", ""),
    "nested": {"a": [1, True, {"b": {}}], "{{": []},
}
SHOWS_EVERY_TYPE = "".join(f"{{{{ {key} | tojson }}}}\n" for key in EVERY_JSON_TYPE)
SHOWS_EVERY_TYPE += "{{ messages[0].content }}"


def words(rng):
    return "".join(rng.choices(WORDS, k=rng.randrange(5)))


def value(rng, depth=0):
    makers = [
        lambda: words(rng),
        lambda: rng.choice([None, True, False, 0, -7, 2.5]),
        lambda: [value(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {words(rng): value(rng, depth + 1) for _ in range(rng.randrange(3))},
    ]
    return rng.choice(makers[: 2 if depth > 1 else 4])()


def content(rng, odd):
    if rng.random() < 0.6:
        return words(rng)
    if odd and rng.random() < 0.5:
        parts = [{"type": "text"}, {"type": "text", "text": None}, {"type": ["text"]}]
        return rng.choice([value(rng), [rng.choice(parts), value(rng, 1)]])
    return [rng.choice([text_part(words(rng)), {"type": "x", "y": value(rng)}]) for _ in "ab"]


def reply(rng, odd):
    calls = [
        call("f", {key: value(rng) for key in rng.sample(["a", "items", "get"], rng.randrange(3))})
        for _ in range(rng.choice([0, 0, 1, 2]))
    ]
    if odd and rng.random() < 0.2:
        calls.append(call("g", rng.choice(["", " {} ", "null", [], 5]))["function"])
    if rng.random() < 0.2:
        return assistant(f"{rng.choice(['', ' '])}<think>{words(rng)}</think>{words(rng)}", *calls)
    names = rng.sample(["thinking", "reasoning", "reasoning_content"], rng.randrange(3))
    fields = {name: rng.choice([words(rng), words(rng), None, ["x"]]) for name in names}
    text = words(rng) + "CONTINUE_FINAL_MESSAGE_TAG " if rng.random() < 0.1 else content(rng, odd)
    return assistant(text, *calls, **fields)


def conversation(rng, odd):
    """`odd` allows the input that the stock template of `early` mishandles."""
    roles = rng.choices(["system", "user", "assistant", "assistant", "tool"], k=rng.randint(1, 6))
    messages = [
        reply(rng, odd) if role == "assistant" else say(role, content(rng, odd)) for role in roles
    ]
    tools = rng.choice([None, [], [WEATHER_TOOL], ["by name", WEATHER_TOOL]])
    kwargs = rng.choice([{}, {"preserve_thinking": True}, {"preserve_thinking": False}])
    return chat(*messages, tools=tools, add_generation_prompt=rng.random() < 0.7, **kwargs)


def ordinary(rng, system, tools):
    """A conversation that meets none of the faults that an overlay mends."""

    def text():
        return rng.choice(["Hi", " é 語\n", "a\n\nb ", "{{ x }}", "it's"]) + words(rng).replace(
            "<think>", ""
        )

    messages = [say("system", text())] * (system and rng.random() < 0.5)
    with_tools = tools and rng.random() < 0.5
    for round_ in range(rng.randint(1, 3)):
        if round_:
            fields = rng.choice([{}, {"reasoning_content": text()}, {"name": "bot", "x": [1]}])
            messages.append(assistant(text(), **fields))
        messages.append(say("user", text()) | rng.choice([{}, {"name": "ann"}]))
        for number in range(rng.choice([0, 1, 2]) if with_tools else 0):
            made = call("weather", {"city": text()}, number)
            messages += [assistant(rng.choice(["", text()]), made), result(text(), number=number)]
    kwargs = rng.choice([{}, {"enable_thinking": False}, {"enable_thinking": True}])
    tools = [WEATHER_TOOL] if with_tools else None
    return chat(*messages, tools=tools, add_generation_prompt=rng.random() < 0.8, **kwargs)
