"""A template's identity in a few words."""

from sharp_gguf.families.identity import Identity


def template_words(identity: Identity) -> str:
    details = [identity.profile] if identity.profile else []
    if identity.terse_default is not None:
        details.append("terse on" if identity.terse_default else "terse off")
    return identity.kind + (f" ({', '.join(details)})" if details else "")
