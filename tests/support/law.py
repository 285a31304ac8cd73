"""The law of mends: requests with every field varied, and a judge that compares two prompts.

Nothing here comes from the product. The requests need not be well formed, and the judge asks only
whether the mended prompt is worse than the bare one.
"""

import copy
import itertools
import random
import re

from tests.support import traffic, well_formed
from tests.support.traffic import MARK, THOUGHTS, marks

ABSENT = object()
_BLANKS = ["\n\n", " ", "\n"]


class Variation:
    """It makes a few seeded changes to one request."""

    def __init__(self, seed, request):
        self.rng = random.Random(seed)
        self.request = copy.deepcopy(request)
        self.messages = self.request["messages"]
        self._numbers = itertools.count(9000)

    def varied(self):
        changes = [
            *(self._texts_beside_calls, self._some_reasoning, self._ids) * 2,
            *(self._a_field, self._a_field, self._a_message, self._a_loss, self._kept_reasoning),
        ]
        for change in self.rng.sample(changes, self.rng.randint(1, 5)):
            change()
        return self.request

    def mark(self):
        return f"w{next(self._numbers)}x"

    def _forms(self):
        """Absent, null, empty, blank, a text, and lists."""
        blank, text = self.rng.choice(_BLANKS), self.mark()
        lists = [[], *([{"type": "text", "text": held}] for held in ("", blank, text))]
        return [ABSENT, None, "", blank, blank, text, text, self.rng.choice(lists)]

    def _set(self, holder, key, value):
        holder.pop(key, None)
        if value is not ABSENT:
            holder[key] = value

    def _texts_beside_calls(self):
        for message in self.messages:
            if message.get("tool_calls"):
                self._set(message, "content", self.rng.choice(self._forms()))

    def _some_reasoning(self):
        way = self.rng.choice([THOUGHTS[0]] * 3 + ["tags", "several", *THOUGHTS])
        for message in (message for message in self.messages if message["role"] == "assistant"):
            for field in THOUGHTS:
                message.pop(field, None)
            if self.rng.random() < 0.4:
                continue
            if way == "several":
                message |= {field: self.mark() for field in self.rng.sample(THOUGHTS, 2)}
            elif way != "tags":
                message[way] = self.mark()
            elif isinstance(message.get("content") or "", str):
                message["content"] = f"<think>{self.mark()}</think>{message.get('content') or ''}"

    def _ids(self):
        """Ids start again each round, or are absent from the results, or from the calls too."""
        way, new_ids = self.rng.choice(["again", "again", "results", "all"]), {}
        keeps_names = self.rng.random() < 0.5
        for message in self.messages:
            for number, call in enumerate(message.get("tool_calls") or ()):
                new_id = f"call0000{number}" if way == "again" else ABSENT
                new_ids[str(call.get("id"))] = new_id
                if way != "results":
                    self._set(call, "id", new_id)
            if message["role"] == "tool":
                new_id = new_ids.get(str(message.get("tool_call_id")), "call00000")
                self._set(message, "tool_call_id", new_id if way == "again" else ABSENT)
                self._set(message, "name", message.get("name", ABSENT) if keeps_names else ABSENT)

    def _a_field(self):
        message = self.rng.choice(self.messages)
        fields = {
            "assistant": ["content", "tool_calls", THOUGHTS[0], "id", "arguments"],
            "tool": ["content", "name", "tool_call_id"],
        }
        field = self.rng.choice(fields.get(message["role"], ["content"]))
        empty_forms = [ABSENT, None, "", self.rng.choice(_BLANKS), []]
        if field == "content":
            self._set(message, field, self.rng.choice(self._forms()))
        elif field == "tool_calls":
            self._set(message, field, self.rng.choice([ABSENT, None, []]))
        elif field not in ("id", "arguments"):
            self._set(message, field, self.rng.choice(empty_forms))
        elif message.get("tool_calls"):
            call = self.rng.choice(message["tool_calls"])
            holder = call if field == "id" else call["function"]
            self._set(holder, field, self.rng.choice(empty_forms[field == "arguments" :]))

    def _a_message(self):
        role = self.rng.choice(["user", "system", "developer", "assistant"])
        message = {"role": role, "content": self.rng.choice([self.mark()] * 4 + _BLANKS[:1])}
        self.messages.insert(self.rng.randint(0, len(self.messages)), message)

    def _a_loss(self):
        if len(self.messages) > 1:
            del self.messages[self.rng.randrange(len(self.messages))]

    def _kept_reasoning(self):
        self.request["chat_template_kwargs"] = {"preserve_thinking": True, "clear_thinking": False}


def with_a_user_at_each_position(request):
    messages, user = request["messages"], {"role": "user", "content": "w8999x"}
    for index in range(len(messages) + 1):
        yield request | {"messages": [*messages[:index], user, *messages[index:]]}


def requests(seed, count, served):
    """Requests of both generators, varied. Every 25th also gets a user at each position."""
    sources = traffic.requests(seed, count - count // 3, served)
    sources += well_formed.requests(seed, count // 3, served)
    found = []
    for number, source in enumerate(sources):
        request = Variation(f"{seed} {number}", source).varied()
        found.append(request)
        if number % 25 == 24:
            found += with_a_user_at_each_position(request)
    return found


def loop(seed):
    """One question and a loop of calls, with blank or real texts, and reasoning on only some."""
    rng = random.Random(seed)
    marks_left = (f"w{number:04}x" for number in itertools.count(2))
    messages = [{"role": "user", "content": next(marks_left)}]
    for number in range(rng.randint(2, 6)):
        function = {"name": "do_w0001x", "arguments": {"a": next(marks_left)}}
        made = {"id": f"call0000{number}", "type": "function", "function": function}
        text = rng.choice([None, "", *_BLANKS, next(marks_left), next(marks_left)])
        thought = rng.choice([{}, {"reasoning_content": next(marks_left)}])
        messages.append({"role": "assistant", "content": text, "tool_calls": [made], **thought})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": next(marks_left)})
    return traffic.PLAIN_TOOLS | {"messages": messages}


class Judge:
    """For one template in one engine. `render` gives the bare prompt, or None if that raises."""

    def __init__(self, render):
        roles = ["user", "assistant"] * 2 + ["user"]
        messages = [{"role": role, "content": f"w000{n}x"} for n, role in enumerate(roles)]
        gaps = MARK.split(_squeezed(render({"messages": messages}) or ""))
        before_user, after_user = gaps[2:4] if len(gaps) == 6 else ("", "")
        self._empty_turns = [
            opening[-7:] + closing[:7]
            for opening, closing in ((before_user, after_user), (after_user, before_user))
            if opening and closing
        ]

    def harm(self, request, before, after):
        """`raises`, `loses`, `makes up a turn`, `misnames`, `reorders`, or None if no worse."""
        if before is None or before == after:
            return None
        if after is None:
            return "raises"
        messages = request["messages"]
        if any(mark in before and mark not in after for mark in marks(messages)):
            return "loses"
        sent_empty = sum(_is_empty(message) for message in messages)
        if self._count_empty(after) > self._count_empty(before) + sent_empty:
            return "makes up a turn"
        rounds = list(_rounds(messages))
        if _misnamed(rounds, after) & _rightly_named(rounds, before):
            return "misnames"
        return "reorders" if _in_order(rounds, before) & _swapped(rounds, after) else None

    def _count_empty(self, prompt):
        return sum(_squeezed(prompt).count(turn) for turn in set(self._empty_turns))


def _squeezed(text):
    return "".join(text.split())


def _is_empty(message):
    """Whether a message says nothing. Its turn, which the bare prompt has too, is not made up."""
    content = message.get("content")
    said = re.sub(r"<think>.*?</think>", "", str(content))
    if traffic.instructs(message):  # bare, such a list may be printed as data, and look full
        return isinstance(content, list) and not marks(said)
    return message["role"] in ("user", "assistant", "tool") and not (
        marks(said) or message.get("tool_calls")
    )


def _rounds(messages):
    """Yield each round's answered calls, in order, as the tool's name and its result's first mark.

    A result goes by an id of its own round. One without an id goes by its name, and else by order.
    """
    calls, results = [], []
    for message in [*messages, {"role": "assistant"}]:
        if message["role"] == "tool":
            results.append(message)
        elif message["role"] == "assistant":
            if results or not message.get("tool_calls"):
                yield _matched(calls, results)
                calls, results = [], []
            calls += message.get("tool_calls") or ()


def _matched(calls, results):
    def by_id(call, result):
        return call.get("id") and call["id"] == result.get("tool_call_id")

    def by_name(call, result):
        return not result.get("tool_call_id") and call["function"]["name"] == result.get("name")

    def by_order(call, result):
        return not (result.get("tool_call_id") or result.get("name"))

    taken = {}
    for fits, (position, result) in itertools.product(
        (by_id, by_name, by_order), enumerate(results)
    ):
        for number, call in enumerate(calls):
            if number not in taken and position not in taken.values() and fits(call, result):
                taken[number] = position
    pairs = ((calls[number], results[taken[number]]) for number in sorted(taken))
    return [
        (call["function"]["name"], mark)
        for call, result in pairs
        for mark in marks(result.get("content"))[:1]
    ]


def _names_borne(rounds, prompt):
    """Yield each result's mark, its tool's name, and a tool's name that stands just before it."""
    for name, mark in itertools.chain.from_iterable(rounds):
        borne = re.search(rf"(do_w\d{{4}}x)(?:(?!w\d{{4}}x|\(\)|\{{\}}).){{0,60}}{mark}", prompt)
        if borne:
            yield mark, name, borne[1]


def _rightly_named(rounds, prompt):
    return {mark for mark, name, borne in _names_borne(rounds, prompt) if name == borne}


def _misnamed(rounds, prompt):
    return {mark for mark, name, borne in _names_borne(rounds, prompt) if name != borne}


def _pairs(rounds, prompt):
    for results in rounds:
        shown = [mark for _, mark in results if mark in prompt]
        yield from itertools.combinations(shown, 2)


def _in_order(rounds, prompt):
    return {
        pair for pair in _pairs(rounds, prompt) if prompt.index(pair[0]) < prompt.index(pair[1])
    }


def _swapped(rounds, prompt):
    return set(_pairs(rounds, prompt)) - _in_order(rounds, prompt)
