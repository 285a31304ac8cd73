"""Seeded requests from clients with habits, and a judge that only looks for marks.

The rules choose the overlay's mends, so nothing here comes from the product.
"""

import itertools
import json
import random
import re
import string

MARK = re.compile(r"w\d{4}x")
PICTURE = "iVBORw0KGgo"
LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
THOUGHTS = ["reasoning_content", "reasoning", "thinking"]


class Client:
    """It draws its habits once, and keeps to them. `served` leaves out what llama.cpp refuses."""

    def __init__(self, seed, served):
        rng = self.rng = random.Random(seed)
        self._numbers = itertools.count(1)
        self.instructs = rng.choice([[], ["system"], ["system"], ["developer"], ["system"] * 2])
        self.reminds = rng.choice([None, None, "system", "developer"])
        self.parts = rng.choice([None, None, None, "text", "text" if served else "input_text"])
        self.empty = rng.choice([{"content": None}, {"content": ""}, {}])
        self.id_form = rng.choice([("call_", 24), ("", 32), ("toolu_", 22), ("", 9)])
        self.thinks = rng.choice(
            [None, "reasoning_content", THOUGHTS[0 if served else rng.randrange(3)]]
        )
        self.talks = rng.choice([None, "beside", "beside", "apart"])
        self.names, self.lists, self.repeats = (rng.random() < 0.3 for _ in range(3))
        self.shows = not served and rng.random() < 0.15
        self.answers = random.Random(f"{seed} results").choice(
            [None] * 5 + ["as they finish", "without ids", "after trimming"]
        )
        self.tools = [self._tool() for _ in range(rng.choice([0, 1, 1, 2, 3]))]

    def mark(self):
        return f"w{next(self._numbers):04}x"

    def request(self):
        rng = self.rng
        messages = [self._say(role) for role in self.instructs]
        for left in reversed(range(rng.randint(1, 3))):
            messages += [
                self._say("user") for _ in range(1 + (self.repeats and rng.random() < 0.5))
            ]
            messages += self._reminder()
            for _ in range(rng.choice([0, 1, 1, 2, 3]) if self.tools else 0):
                messages += self._round() + self._reminder()
            if left and (messages[-1]["role"] != "tool" or rng.random() < 0.8):
                extra = self._thought() | ({"tool_calls": []} if self.lists else {})
                messages += [self._say("assistant") | extra, *self._reminder()]
        if rng.random() < 0.2:  # the chat has outgrown the context
            said = [at for at, one in enumerate(messages) if not instructs(one)]
            first = rng.choice(said)
            messages = [one for at, one in enumerate(messages) if at >= first or instructs(one)]
        request = {"messages": messages} | ({"tools": self.tools} if self.tools else {})
        if rng.random() < 0.2:
            request["chat_template_kwargs"] = {"reasoning_effort": rng.choice(LEVELS)}
        return request

    def _say(self, role):
        if not self.parts:
            return {"role": role, "content": f"Say {self.mark()}."}
        kind = "output_text" if (role, self.parts) == ("assistant", "input_text") else self.parts
        parts = [{"type": kind, "text": self.mark()} for _ in range(self.rng.randint(1, 2))]
        return {"role": role, "content": parts}

    def _reminder(self):
        return [self._say(self.reminds)] if self.reminds and self.rng.random() < 0.25 else []

    def _thought(self):
        return {self.thinks: f"Hm, {self.mark()}."} if self.thinks else {}

    def _round(self):
        rng, (start, length) = self.rng, self.id_form
        talks = self.talks if rng.random() < 0.6 else None
        before = [self._say("assistant")] if talks == "apart" else []
        turn = self._thought() | (self._say("assistant") if talks == "beside" else self.empty)
        calls = [
            {
                "id": start + "".join(rng.choices(string.ascii_letters + string.digits, k=length)),
                "type": "function",
                "function": {
                    "name": rng.choice(self.tools)["function"]["name"],
                    "arguments": {"query": self.mark()} | rng.choice([{}, {"limit": 3}]),
                },
            }
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]
        results = []
        for made in calls:
            content = self._say("tool")["content"]
            if self.shows and rng.random() < 0.5:
                picture = {"type": "image_url", "image_url": {"url": f"data:;base64,{PICTURE}"}}
                content = [{"type": "text", "text": self.mark()}, picture]
            name = {"name": made["function"]["name"]} if self.names else {}
            results.append({"role": "tool", "tool_call_id": made["id"], "content": content, **name})
        if self.answers == "as they finish":
            results.reverse()
        for result in results if self.answers == "without ids" else ():
            del result["tool_call_id"]
        if self.answers == "after trimming" and calls[0]["id"][-1].isdigit():
            return [*before, *results]
        return [*before, {"role": "assistant", **turn, "tool_calls": calls}, *results]

    def _tool(self):
        rng, defined = self.rng, {}
        fields = {"query": {"type": "string", "description": self.mark()}}
        for _ in range(rng.choice([0, 1, 2, 3])):
            name = rng.choice([self.mark()] * 12 + ["description", "items", "type", "properties"])
            fields[name] = fields.get(name) or self._schema(defined) | self._described()
        schema = {"type": "object", "properties": fields} | ({"$defs": defined} if defined else {})
        schema |= {"required": ["query"]} if rng.random() < 0.8 else {}
        schema = {"type": "object"} if rng.random() < 0.05 else schema
        function = {"name": f"do_{self.mark()}", **self._described(), "parameters": schema}
        return {"type": "function", "function": function}

    def _described(self):
        return {"description": self.mark()} if self.rng.random() < 0.75 else {}

    def _schema(self, defined):
        def record():
            return {"type": "object", "properties": {self.mark(): {"type": "number"}}}

        def reference():
            defined[name := f"Thing{len(defined)}"] = record()
            return {"$ref": f"#/$defs/{name}"}

        def choice():
            return {"type": "string", "enum": [self.mark(), self.mark()]}

        null = {"type": "null"}
        makers = [
            *(lambda: {"type": "integer"}, lambda: {"type": "boolean", "default": False}),
            *(dict, choice, record, reference, lambda: {"type": "object"}),
            lambda: {"type": ["integer", "null"]},
            lambda: {"anyOf": [{"type": "integer"}, null], "default": None},
            lambda: {"anyOf": [choice(), null], "default": None},
            lambda: {"anyOf": [reference(), null]},
            lambda: {"oneOf": [record(), record()]},
            lambda: {"type": "integer", "enum": [70301, 70302]},
            lambda: {"type": ["string", "null"], "enum": [self.mark(), None]},
            lambda: {"type": "array", "items": {"type": "string"}},
            lambda: {"type": "array", "items": record()},
            lambda: {"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
        ]
        return self.rng.choice(makers)()


def requests(seed, count, served):
    return [Client(f"{seed} {number}", served).request() for number in range(count)]


def instructs(message):
    return message["role"] in ("system", "developer")


def is_left_by_the_law(name, request):
    """Whether the manual says that this template's fault with the request has no harmless mend."""
    said = [message for message in request["messages"] if not instructs(message)]
    if name.startswith("llama3_"):
        return "tools" in request and bool(said[0].get("tool_calls"))
    if name.startswith(("mistral_medium", "mistral_large")):
        return "tools" in request and all(message["role"] != "user" for message in said)
    if name.startswith("deepseekv4_1"):
        reasoned = [at for at, message in enumerate(said) if any(map(message.get, THOUGHTS))]
        later = said[reasoned[0] :] if reasoned else []
        return "input_text" in json.dumps([turn for turn in later if turn["role"] == "user"])
    ids, has_reasoned = [], False
    for message in said if "gemma" in name else ():
        ids += [made["id"] for made in message.get("tool_calls") or ()]
        has_reasoned = message["role"] != "user" and (
            has_reasoned or any(map(message.get, THOUGHTS))
        )
        if has_reasoned and "tool_call_id" in message and message["tool_call_id"] not in ids:
            return True
    return False


def marks(value):
    return MARK.findall(json.dumps(value))


_CALL = {"id": "abcDEF123", "type": "function", "function": {"name": "do", "arguments": {}}}
_SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string", "description": "b"}},
    "required": ["a"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "do_w0001x", "description": "c", "parameters": _SCHEMA},
}
PLAIN = {"messages": [{"role": "user", "content": "w0002x"}]}
PLAIN_TOOLS = PLAIN | {"tools": [_TOOL]}


class Judge:
    """For one template in one engine. `render` gives a request's prompt, or None if it raises.

    It first asks the bare template two things: whether it ever lists tools, and whether it replays
    the reasoning of a running loop. What the vendor never prints is no loss. A server withholds
    some fields of reasoning, so `as_sent` renders the bare template for that question too.
    """

    def __init__(self, render, as_sent=None):
        self._render = render
        self.takes_part = "w0002x" in (render(PLAIN) or "") and render(PLAIN_TOOLS) is not None
        self.lists_tools = "w0001x" in (render(PLAIN_TOOLS) or "")

        def round_(mark):
            turn = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
            result = {"role": "tool", "tool_call_id": "abcDEF123", "name": "do", "content": "4"}
            return [turn | dict.fromkeys(THOUGHTS, mark), result]

        loop = PLAIN["messages"] + round_("w0003x") + round_("w0004x")
        prompts = (one(PLAIN_TOOLS | {"messages": loop}) for one in (render, as_sent) if one)
        self._replays = any("w0003x" in (one or "") for one in prompts)

    def verdict(self, request, prompt):
        """`whole`, `raises`, `loses`, `moves`, `mispairs` or `garbles`."""
        if prompt is None:
            return "raises"
        messages = request["messages"]
        wanted = marks([[one.get("content"), _arguments(one)] for one in messages])
        if self.lists_tools:
            wanted += marks(request.get("tools")) + re.findall(r"7030\d", json.dumps(request))
        if self._replays:
            running = itertools.takewhile(
                lambda one: one["role"] not in ("user", "assistant") or one.get("tool_calls"),
                reversed(messages),
            )
            calling = [one for one in running if one.get("tool_calls")]
            wanted += marks([one.get(field) for one in calling for field in THOUGHTS])
        if any(mark not in prompt for mark in wanted):
            return "loses"
        if PICTURE in prompt or re.search(r"""text\\?["']: ?\\?["'](Say )?w\d{4}x""", prompt):
            return "garbles"
        if not _in_order(messages, prompt):
            return "moves"
        return "whole" if _paired(messages, prompt) else "mispairs"

    def is_harmed(self, request, before, after):
        """Whether a request that was whole as `before` has changed.

        It was not whole if the template dropped reasoning or a picture, printed null content,
        an empty list of calls or a role that it never mentions, or could not tell
        a parameter's type from another, or printed a call in no turn or a result without its name,
        or took a lower effort for the highest.
        """
        if before == after or self.verdict(request, before) != "whole":
            return False
        text = json.dumps(request)
        if self.has_a_call_in_no_turn(request["messages"], before):
            return False
        if set(marks(after)) - set(marks(before)) or (
            PICTURE in text and "omitted]" in (after or "")
        ):
            return False
        if after is not None and _has_fewer_blemishes(request, before, after):
            return False
        if self._render(json.loads(text.replace(', "tool_calls": []', ""))) != before:
            return False
        for union in ('"anyOf": [{"type": "integer"}', '"type": ["integer"'):
            twin = json.loads(text.replace(union, union.replace("integer", "boolean")))
            if self.lists_tools and twin != request and self._render(twin) == before:
                return False
        return True

    def has_a_call_in_no_turn(self, messages, prompt):
        """After an answer's end, the name of the assistant's role must come before a call."""
        said = [("user", "w0001x"), ("assistant", "w0002x"), ("user", "w0003x")]
        plain = self._render({"messages": [{"role": r, "content": text} for r, text in said]})
        _, header, closer, *_ = [*MARK.split(plain or ""), "", ""]
        role = re.search(r"(?i)assistant|model", header)
        for first, calling in itertools.pairwise(messages):
            said = marks([first.get("content"), _arguments(first)])
            if role and said and first["role"] == "assistant" and calling.get("tool_calls"):
                between = prompt.partition(said[-1])[2].partition(marks(_arguments(calling))[0])[0]
                if closer.strip()[:6] in between and role[0] not in between:
                    return True
        return False


def _has_fewer_blemishes(request, before, after):
    """Whether `after` lacks a word that the request never said, or names more nameless results."""
    unsaid = ["None", "eveloper"]
    if request.get("chat_template_kwargs", {}).get("reasoning_effort") not in (None, "max"):
        unsaid.append(r"(?i)\bmax\b")
    if any(len(re.findall(word, after)) < len(re.findall(word, before)) for word in unsaid):
        return True
    nameless = [
        message["content"]
        for message in request["messages"]
        if message["role"] == "tool" and "name" not in message
    ]
    return any(_naming(mark, after) > _naming(mark, before) for mark in marks(nameless))


def _naming(mark, prompt):
    """How well a result is named: 2 by a tool's name, 1 as unknown, and 0 not at all."""
    for rank, name in ((2, r"do_w\d{4}x"), (1, "unknown")):
        if re.search(rf"(?s){name}(?:(?!w\d{{4}}x).){{0,60}}{mark}", prompt):
            return rank
    return 0


def _arguments(message):
    return [made["function"]["arguments"] for made in message.get("tool_calls") or ()]


def _in_order(messages, prompt):
    """System text may be anywhere. A round's results may come in any order, between its calls."""
    said = [one for one in messages if not instructs(one)]
    chains = [
        marks([[one.get("content"), _arguments(one)[:1]] for one in said if one["role"] != "tool"])
    ]
    calls = {made["id"]: made for one in said for made in one.get("tool_calls") or ()}
    for at, one in enumerate(said):
        if one["role"] == "tool":
            earlier = [other for other in said[:at] if other["role"] != "tool"][-1:]
            later = [other for other in said[at:] if other["role"] != "tool"][:1]
            own = calls.get(one.get("tool_call_id"), {}).get("function", {}).get("arguments")
            around = [
                marks([other.get("content"), _arguments(other)[:1]]) for other in earlier + later
            ]
            before = around[0][:1] if earlier else []
            after = around[-1][-1:] if later else []
            chains += [before + marks(one["content"]) + after, marks([own, one["content"]])]
    places = [[prompt.index(mark) for mark in chain] for chain in chains]
    return all(one == sorted(one) for one in places)


def _paired(messages, prompt):
    """Results must stand in their calls' order, unless the prompt gives the id with both."""
    results = {one.get("tool_call_id"): one for one in messages if one["role"] == "tool"}
    for message in messages:
        ids = [made["id"] for made in message.get("tool_calls") or () if made["id"] in results]
        places = [prompt.index(marks(results[id_]["content"])[0]) for id_ in ids]
        if places != sorted(places) and any(prompt.count(id_[-9:]) < 2 for id_ in ids):
            return False
    return True
