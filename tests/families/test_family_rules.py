"""What a family is told of a template that it is to judge."""

from types import SimpleNamespace

from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.families.findings import family_rules
from tests.support.files import overlaid


def test_a_family_is_told_which_template_lies_under_an_overlay():
    identities = []
    family = SimpleNamespace(rules=lambda _trial, identity: identities.append(identity))
    family_rules(family, TemplateCache().load(overlaid("standard")).trial())
    assert [(identity.kind, identity.profile) for identity in identities] == [("stock", "standard")]
