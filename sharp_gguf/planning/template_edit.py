"""What `patch`, `batch` and `export` want of a model: its choices, with their options on top."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, SharpError, concerning
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import (
    edited_templates,
    from_a_later_release,
    identify,
    identity_of,
    match_family,
)
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.builder import build
from sharp_gguf.planning.earlier import as_if_written_whole, lost_templates, with_template_file
from sharp_gguf.planning.edits import BuiltTemplate, Decision, decision_for
from sharp_gguf.planning.merging import (
    BATCH,
    FIX,
    PATCH,
    CommandDefaults,
    merge_choices,
    needless_drops,
)
from sharp_gguf.planning.options import TemplateOptions

if TYPE_CHECKING:
    from sharp_gguf.planning.custom_templates import CustomTemplates


class TemplateEdit:
    """One command's options for the template, ready to be applied to any number of models."""

    def __init__(self, command: Command, source: Target | None = None) -> None:
        """Take `source`, which is the opened source that the command's options name."""
        self.command = command
        self.source = source

    @property
    def options(self) -> TemplateOptions:
        """What the command says about the template."""
        return self.command.template

    @property
    def defaults(self) -> CommandDefaults:
        """What the command does where neither its options nor the model say anything."""
        return {"batch": BATCH, "fix": FIX}.get(self.command.verb, PATCH)

    @property
    def force(self) -> bool:
        """Whether a template of ours that has been edited may be replaced."""
        return self.command.run.force

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        """Work out what the model, or its copy at `output`, is to hold."""
        start = model
        with suppress(SharpError):  # a damaged undo record must not prevent a copy
            start = self._as_we_left(model)
        if not identity_of(start).is_our_work:
            start = model  # a lost template without choices says nothing of the model's profile
        # This comes first. It refuses a later release's template, which would look edited below.
        choices = self.choices_for(start)
        if output is None and self.source is None:
            self._refuse_to_lose_an_edit(as_if_written_whole(model))
        if pad is None and self.source and not choices.overlay and output is not None:
            pad = not isinstance(output, Path)  # a new file gets the source's exact bytes
        return decision_for(model, self.built(choices, start), output, pad=pad is not False)

    def choices_for(self, model: Target | None) -> Choices:
        """Return what `model` should hold: its earlier choices, with the options laid over them."""
        assert self.source or self.options.source is None
        earlier = self._earlier(model)
        wanted = merge_choices(earlier.choices, self.options, self.defaults, model, self.source)
        is_rebuilt = self.source is None or wanted.source is None or wanted.overlay
        origin = self.source or model
        if origin and is_rebuilt:
            _refuse_a_later_release(origin)
        if wanted.source and (wanted.kwargs.values or wanted.thinking):
            from sharp_gguf.planning.thinking import without_conflicts

            with concerning(wanted.source.location):
                switches = self._custom.switches_of(wanted.source.texts[DEFAULT])
            wanted = without_conflicts(wanted, switches, self.options, earlier)
        return wanted

    def built(self, choices: Choices, model: Target | None) -> BuiltTemplate:
        """Return the template for these choices, with warnings of what an option fails to do."""
        built = build(choices, model, lambda: self._custom)
        earlier = self._earlier(model)
        holders_of_choices = [earlier]
        if self.source:
            holders_of_choices.append(identity_of(self.source))
        return built.with_warnings(
            *self._about_the_source(choices, built, model),
            *self._about_kwargs(built.default),
            *needless_drops(holders_of_choices, self.options.drop),
            *self._about_the_cache(earlier, built.default),
        )

    @lazy
    def _custom(self) -> "CustomTemplates":
        """Make the builder for other people's templates, when the first of them is met."""
        from sharp_gguf.planning.custom_templates import CustomTemplates  # which loads the rules

        return CustomTemplates(skip_checks=self.options.skip_checks, readable=self.options.readable)

    def _as_we_left(self, model: Model) -> Model:
        """Return the model as if it held the template that we last wrote for it.

        That may be half written, or lie in a template file, or have been replaced by a download.
        """
        model = as_if_written_whole(model)
        served = with_template_file(model) or model
        if self.source:
            return served
        lost = lost_templates(served)
        if lost and lost.fits:
            return served.holding(lost.templates)
        return served

    def _earlier(self, model: Target | None) -> Identity:
        """Identify our last template for the model, even if a new download has replaced it."""
        if model is None:
            return identify(None)
        if not isinstance(model, Model):
            return identity_of(model)
        templates = model.templates
        with suppress(SharpError):  # a damaged undo record must not prevent a copy
            served = with_template_file(model) or model
            templates = (lost_templates(served) or served).templates
        return identify(templates.get(DEFAULT))

    def _refuse_to_lose_an_edit(self, model: Target) -> None:
        """Refuse, unless forced, a model in which someone has edited a template of ours."""
        if not self.force and edited_templates(model):
            raise RefusedError(
                "its template has been edited since sharp-gguf wrote it",
                advice="`check` shows the edit. "
                "--force replaces the template, and the edit is lost.",
            )

    def _about_the_source(
        self, choices: Choices, built: BuiltTemplate, model: Target | None
    ) -> Iterator[str]:
        """Yield warnings of what the new template does not take over, or does not get."""
        origin = self.source or model
        if origin is None:
            return
        source = choices.source
        is_as_it_was = source is not None and source.texts[DEFAULT] == origin.text()
        if identity_of(origin).kind == "edited" and not is_as_it_was:
            yield "the template had been edited by hand, and that edit is not carried over"
        if self.source:
            for name in sorted(self.source.templates.keys() - {DEFAULT, TOOL_USE}):
                yield f"the source's template `{name}` is not copied"
        if source is None:
            return
        if self.options.overlay and not identify(built.default.encode()).claim:
            why = "has no fault that an overlay can mend" if built.unmended else "needs no mend"
            yield f"the template {why}, so it gets no overlay"
        is_plain_patch = not (self.options.overlay or self.defaults.mends)
        if source.is_the_models and is_plain_patch and match_family(origin).bundled:
            yield "it keeps its own template, as before. --drop template embeds Sharp in its place"

    def _about_kwargs(self, text: str) -> Iterator[str]:
        """Yield a warning for each kwarg of this command that will have no effect."""
        options = self.options
        for key in options.defaults:
            from sharp_gguf.runtimes.known import supplier_of

            runtime = supplier_of(key)
            if runtime:
                yield f"{runtime} supplies `{key}`, so a default has no effect there: use --pin"
        new_keys = {*options.defaults, *options.pins}
        if options.terse is not None:
            new_keys.add("terse")
        baked, _ = unbake(text)
        keys = sorted(new_keys & baked.values.keys())
        if keys:
            from sharp_gguf.planning.suitability import never_read

            for key in never_read(text, keys):
                yield f"the template never reads `{key}`, so that value changes nothing"

    def _about_the_cache(self, earlier: Identity, text: str) -> Iterator[str]:
        """Say what `--keep-cache` costs, the first time, and only if it adds to the prompt."""
        identity = identify(text.encode())
        if earlier.keeps_cache or not identity.keeps_cache:
            return
        if identity.claim == "overlay":
            from sharp_gguf.checks.prompt_cache import keeps_more_reasoning

            if not keeps_more_reasoning(self._custom.cache.load(text)):
                return
        yield (
            "with --keep-cache, past reasoning stays in the context. "
            "That can fill the context sooner, and its effect on answers has not been measured"
        )


def _refuse_a_later_release(origin: Target) -> None:
    """Refuse to build anew what a later release wrote, since we could not keep its choices."""
    later_work = from_a_later_release(origin.text() or "")
    if later_work:
        cause = f"holds {later_work}, from a later release"
        raise RefusedError(cause, path=origin.location, advice="Upgrade sharp-gguf.")
