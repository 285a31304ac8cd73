"""Someone else's template as it is to be embedded: baked, made portable, or under an overlay."""

from functools import lru_cache

from sharp_gguf.checks.template import ChatTemplate, TemplateCache
from sharp_gguf.checks.thinking import thinking_switches
from sharp_gguf.errors import FormatError, RefusedError, TemplateError, UnsupportedError, concerning
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.bundled import TERSE_PROMPT
from sharp_gguf.jinja.portable import without_generation_tags
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.overlay import stored as overlay
from sharp_gguf.overlay.passes import Terseness
from sharp_gguf.planning.analysis import Scope, analyse
from sharp_gguf.planning.options import BuiltTemplate, TemplateOptions, Work, no_switch
from sharp_gguf.planning.overlaying import CANNOT, Overlaid, Wishes, overlaid
from sharp_gguf.planning.suitability import review
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser


class CustomTemplates:
    def __init__(self, options: TemplateOptions, work: Work) -> None:
        self._options, self._work = options, work
        self._cache = work.cache or TemplateCache()
        self._overlaid = lru_cache(maxsize=256)(self._overlay)  # once for each distinct template

    def build(self, source: Target, model: Target | None) -> BuiltTemplate:
        """`source` may be `model` itself."""
        options, own = self._options, source is model
        if DEFAULT not in source.templates:
            raise UnsupportedError(
                "has no chat template to put an overlay on", advice="Give it one with --template."
            )
        made, problems, warnings = {}, [], []
        for name, template in sorted(source.templates.items()):
            if name not in (DEFAULT, TOOL_USE):
                warnings += [] if own else [f"the source's template `{name}` is not copied"]
                continue
            with concerning(source.location):
                original = _as_text(template)
                text = without_generation_tags(original) if options.portable else original
                if not (own and text == original):
                    found = review(
                        self._baked(text), self._baked(original), None if own else model, name
                    )
                    problems += [_about(name, problem) for problem in found.problems]
                    warnings += found.warnings
                made[name] = self._made(self._switched(text, name), model)
            warnings += [_about(name, warning) for warning in made[name].warnings]
        if problems and not options.skip_checks:
            advice = "Mend the template, or embed it as it is with --skip-checks."
            raise RefusedError("\n".join(problems), path=source.location, advice=advice)

        family = match_family(model).guard if model else None
        passes = family and not any(family.guard(template.text) for template in made.values())
        unmended = {
            rule: _about(name, why)
            for name in reversed(made)
            for rule, why in made[name].unmended.items()
        }
        mended = dict.fromkeys(
            rule for template in made.values() for rule in template.mended if rule not in unmended
        )
        return BuiltTemplate(
            made[DEFAULT].text,
            made[TOOL_USE].text if TOOL_USE in made else None,
            family.first_problem if family and passes else None,
            (*warnings, *problems),
            tuple(mended) if options.overlay or options.keep_cache else None,
            unmended,
        )

    def _baked(self, text: str, *, has_switch: bool = False) -> str:
        """Without a switch of ours, `--no-terse` is a baked kwarg like any other."""
        options = self._options
        as_kwarg = options.terse is not None and not has_switch and "terse" not in options.pins
        defaults = {"terse": options.terse} if as_kwarg else {}
        return bake(text, Baked(defaults | dict(options.defaults), options.pins))

    def _switched(self, text: str, name: str) -> str:
        """With the kwargs for --thinking pinned, in place of any earlier ones."""
        if (level := self._options.thinking) is None:
            return text
        earlier, plain = unbake(text)
        switches = thinking_switches(self._cache.load(overlay.vendors_text(text)))
        if level not in switches and name == DEFAULT:
            raise no_switch(level, switches)
        kept = earlier.without(*(key for kwargs in switches.values() for key in kwargs))
        return bake(plain, Baked(kept.defaults, {**kept.pins, **switches.get(level, {})}))

    def _made(self, text: str, model: Target | None) -> Overlaid:
        options = self._options
        if not (options.overlay or options.keep_cache):
            return Overlaid(self._baked(text))
        sandbox.start()
        kwargs = {**unbake(text)[0].values, **options.defaults, **options.pins}
        kwargs.pop("terse", None)
        scope = Scope.of(model, self._work.ignored, self._work.runtimes)
        try:
            vocabulary = model.vocabulary() if model else None
            bare = self._cache.load(overlay.vendors_text(text), None, vocabulary, kwargs)
            return self._overlaid(text, bare, scope)
        except TemplateError as error:
            advice = "Embed a working template with --template."
            raise RefusedError(f"{CANNOT}: {error.cause}", advice=advice) from None

    def _overlay(self, text: str, bare: ChatTemplate, scope: Scope) -> Overlaid:
        options, base = self._options, bare.program.text
        earlier = unbake(text)[0]
        is_on = options.overlay if options.terse is None else options.terse
        terseness = Terseness(options.terse_prompt or TERSE_PROMPT, is_on)
        is_on = {**earlier.values, **options.defaults, **options.pins}.get("terse", is_on)
        is_wanted = bool(is_on) or options.terse_prompt is not None
        keep_cache = bool(options.keep_cache)
        wishes = Wishes(terseness, is_wanted, options.system, keep_cache, options.readable)
        made = overlaid(bare, scope, wishes)
        warnings = made.warnings
        if made.text == base and self._work.is_asked_for and not options.keep_cache:
            why = "needs no mend" if not made.unmended else "has no fault that an overlay can mend"
            warnings += (f"the template {why}, so it gets no overlay",)
        if options.terse is not None and "terse" not in (*options.defaults, *options.pins):
            earlier = earlier.without("terse")  # the flag is the later word
        final = self._baked(bake(made.text, earlier), has_switch="terse" not in bare.program.reads)
        marks = " ".join(analyse(bare, scope).marks)
        if (old := llama_cpp_parser(base + marks)) != (new := llama_cpp_parser(final)):
            cause = f"with this overlay, llama.cpp's parser would change from {old} to {new}"
            raise RefusedError(cause, advice="Take its markers out of the baked values.")
        return made._replace(text=final, warnings=warnings)


def _about(name: str, finding: str) -> str:
    return finding if name == DEFAULT else f"`{name}`: {finding}"


def _as_text(template: bytes) -> str:
    try:
        return template.decode()
    except UnicodeDecodeError as error:
        raise FormatError(f"its template is not UTF-8: {error}") from None
