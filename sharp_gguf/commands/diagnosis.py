"""What the families add to a check, and what would mend its failures, having been tried."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from sharp_gguf.checks import request_row, rules
from sharp_gguf.checks.choosing import choose
from sharp_gguf.checks.findings import FamilyRows, Finding, Mismatch
from sharp_gguf.checks.request_row import Cure, failure_of
from sharp_gguf.checks.rule import DoesNotApply
from sharp_gguf.checks.subject import Subject
from sharp_gguf.errors import RefusedError, TemplateError
from sharp_gguf.families import known
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.lazy import lazy
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.overlaying import with_mends_alone
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.remedy import Remedy, where_allowed
from sharp_gguf.planning.setting import Setting
from sharp_gguf.runtimes.renderers import LLAMA_CPP, RUNTIMES, TRANSFORMERS, Runtime
from sharp_gguf.targets.base import Model, Target
from sharp_gguf.targets.locations import Remote
from sharp_gguf.targets.settings import Settings

_COMPARISONS = (
    "guard",
    "no-drift",
    "base",
    "server-template",
    "server-rendering",
    "ollama-rendering",
)


def known_ids() -> list[str]:
    own = (row for family in known.FAMILIES for row in family.row_ids)
    general = (rule.id for rule in rules.RULES)
    return list(dict.fromkeys([*general, *own, *_COMPARISONS, request_row.ID]))


def unrunnable(error: TemplateError) -> Finding:
    """The one row of a template that does not compile, or runs away."""
    rule, problem = rules.renders.RULE, error.cause.partition("\n")[0]
    mismatch = Mismatch(rule.id, "a prompt", error.cause, problem)
    return Finding(rule.id, rule.title, (mismatch,), advice=rule.advice, runtimes=RUNTIMES)


def family_rows(target: Target, subject: Subject) -> FamilyRows | None:
    """Its family's rows, the guard last."""
    kin = known.kinship(target)
    if kin.identity.kind == "overlay":  # which promises the general rules, and no more
        return None
    if not (kin.family and (rows := kin.family.rows(subject, kin.identity))):
        return None
    problems = known.guard_findings(kin.family, target)
    mismatches = tuple(Mismatch("guard", "no problem", one, one) for one in problems)
    title = f"guard: llama.cpp reads {kin.family.name}'s replies rightly"
    guard = Finding("guard", title, mismatches, runtimes=(LLAMA_CPP,) if problems else ())
    return replace(rows, findings=(*rows.findings, guard))


def with_runtimes(row: Finding, in_llama_cpp: Subject, runtime: Runtime | None) -> Finding:
    """For a row that was found by rendering as transformers does, in a report for `runtime`."""

    def is_met(one: Mismatch) -> bool:
        chat = Chat.of(one.request) if one.request else None
        return chat is None or (
            in_llama_cpp.can_meet(chat) and str(in_llama_cpp.render(chat)) == one.actual
        )

    if row.passed or row.runtimes:
        return row
    if not (met := tuple(filter(is_met, row.mismatches))):
        return replace(row, runtimes=(TRANSFORMERS,))
    shown = met if runtime == LLAMA_CPP else row.mismatches
    return replace(row, runtimes=RUNTIMES, mismatches=shown)


class Prospects:
    """The target as `fix` would leave it. Nothing is worked out before a failure asks for it."""

    def __init__(
        self, target: Target, subject: Subject, program: str | None, stack: ExitStack
    ) -> None:
        """`program` is a `llama-server` to try the mends in. `stack` keeps it running."""
        self._target, self._subject, self._program, self._stack = target, subject, program, stack
        kin = known.kinship(target)
        self._family = None if kin.has_a_stranger else kin.bundled
        self._mended: dict[Runtime, Subject | None] = {}

    def mends(self, row: Finding, is_the_familys: bool) -> bool:
        """Whether the template that `fix` embeds passes this row, wherever it failed."""
        if is_the_familys:
            return self._bundled is not None and not row.is_addition
        rule = next((one for one in rules.RULES if one.id == row.id), None)
        if (
            rule is None
            or rule in token_mends.RULES
            or not (rule.mends or self._family or self._is_respelt)
        ):
            return False
        for runtime in row.runtimes:
            try:
                if not ((mended := self._in(runtime)) and rule.run(mended).passed):
                    return False
            except DoesNotApply:
                return False
        return True

    def mends_a_part(self, row: Finding) -> bool:
        if self._family or not any(one.id == row.id and one.mends for one in rules.RULES):
            return False
        chosen = (choose(self._bare, one).cures.values() for one in row.runtimes if self._in(one))
        return any(rule == row.id for cures in chosen for rule, _ in cures)

    def cure_in(self, subject: Subject) -> Cure:
        runtime = subject.runtime

        def rule_for(least: Chat) -> str | None:
            """That of the first mend without which it still fails."""
            if not self._bare.dialect:
                return None
            bare, cures = self._bare.in_runtime(runtime), choose(self._bare, runtime).cures
            if not failure_of(bare, least):
                return rules.engines.RULE.id if self._is_respelt else None
            if failure_of(bare.mended(cures), least):
                return None
            for rule in dict.fromkeys(rule for rule, _ in cures.values()):
                if failure_of(bare.mended([one for one in cures if cures[one][0] != rule]), least):
                    return rule
            return None

        return Cure(self._in(runtime), rule_for)

    def set_commands(self, base: Target | None) -> Iterator[tuple[str, str, bool]]:
        """A rule about tokens, the `set` command that mends it, and whether `fix` does so too."""
        model, location = self._target, self._target.location
        if not isinstance(model, Model) or (
            isinstance(location, Remote) and model.form == "folder"
        ):
            return

        def spelt(settings: Settings) -> str:
            return str(where_allowed(Remedy(location, None, Setting(settings))))

        subject = self._subject.vendors()
        trial = token_mends.TokenTrial(model, subject)
        failed = [one.id for one in trial.failing()]
        cures = trial.mend(base)
        for rule in {*failed} - {one.id for one in trial.failing()}:
            yield rule, spelt(cures.get(rule, trial.settings)), rule != rules.pre_tokenizer.RULE.id
        if base and token_mends.shares_vocabulary(model, base):
            with suppress(RefusedError):
                way = model.taking(token_mends.differences(model, base))
                if way and token_mends.TokenTrial(model, subject).changes_no_prompt(way):
                    yield "base", spelt(way), False

    def _in(self, runtime: Runtime) -> Subject | None:
        if runtime not in self._mended:
            self._mended[runtime] = self._tried_in(runtime)
        return self._mended[runtime]

    def _tried_in(self, runtime: Runtime) -> Subject | None:
        texts = (self._subject.program.text, self._subject.tool_program.text)
        if self._family:
            written = self._bundled
        elif all(map(overlay.is_current, texts)) or not self._bare.dialect:
            return None
        elif self._program:
            written = self._bare.with_texts(*with_mends_alone(self._bare))
        else:
            return self._bare.in_runtime(runtime).mended(choose(self._bare, runtime).mends)
        if written and self._program:
            return self._stack.enter_context(written.served_by(self._program))
        return written and written.in_runtime(runtime)

    @lazy
    def _bare(self) -> Subject:
        return self._subject.vendors(with_baked=True).respelt()

    @property
    def _is_respelt(self) -> bool:
        return self._bare.program.text != overlay.vendors_text(self._subject.program.text)

    @lazy
    def _bundled(self) -> Subject | None:
        if self._family:
            with suppress(RefusedError):
                text = Recipe(TemplateOptions(terse=False)).wanted_for(self._target).default
                return self._subject.with_texts(text, text)
        return None


def token_mismatches(target: Target, base: Target) -> tuple[Mismatch, ...]:
    names: Mapping[str, str] = {"bos": "BOS", "eos": "EOS", "adds_bos": "`add_bos_token`"}
    ours = target.specials()._asdict()
    found = (
        (names[key], str(theirs), f"{names[key]} is {ours[key]}, and the base model's is {theirs}")
        for key, theirs in token_mends.differences(target, base)._asdict().items()
        if theirs is not None and target.form != "file"
    )
    return tuple(Mismatch(name, theirs, problem, problem) for name, theirs, problem in found)
