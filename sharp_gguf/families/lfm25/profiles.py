"""The four LFM2.5 profiles, and the stock templates that belong to each."""

from typing import NamedTuple


class Profile(NamedTuple):
    """A profile sets the switches of `templates/sharp.jinja` that differ between models."""

    name: str
    opens_think: bool = False
    """The generation prompt ends in `<think>`, so the model's raw output lacks that tag."""
    keep_from: str = "user"
    """Reasoning is kept from the last message with this role onwards."""
    escapes: bool = True
    """String arguments are escaped and lists are JSON; otherwise both are printed plainly."""
    sees_images: bool = False
    """An `image` part becomes the model's `<image>` token, and not a placeholder."""

    @property
    def variables(self) -> dict[str, str | bool]:
        """The values that the profile gives the template's first variables, in their order."""
        reply_start = "<|im_start|>assistant\n"
        if self.opens_think:
            reply_start += "<think>"
        return {
            "reply_start": reply_start,
            "opens_think": self.opens_think,
            "keep_from": self.keep_from,
            "escapes": self.escapes,
            "sees_images": self.sees_images,
        }


THINK = Profile("think", opens_think=True)
STANDARD = Profile("standard", keep_from="assistant")
EARLY = Profile("early", escapes=False)
VISION = Profile("vision", sees_images=True)
PROFILES = {profile.name: profile for profile in (THINK, STANDARD, EARLY, VISION)}

STOCK_BY_SHA256: dict[str, Profile | None] = {
    "ea663864491de7ade391839479860ca95541f892f72665c73251fbd4643b1bef": THINK,
    "ba551d58630afa3190b1be3602e28301f3d2e9bbac978dfc49d6d825171648b6": STANDARD,
    "013eed60546434b6967e3483153d8c5c37abcb1d667f8b1f914683f2a9411531": STANDARD,
    "f05bf4b967dc993bdc7a2fe6e43759ee218eb0eb340d68b063e1c4f8ad148176": STANDARD,
    "c5b67247c9f736f6c40eaa91ae1ef27dc67f5b041eedaadb97a1bea5030fb0ff": EARLY,
    "6d65c8804847ad74eea912dd7eca3dc1cf7a457b53a77f47d841a14121910963": EARLY,
    "86f4770449a4797c9b4212d110b0cc70fb993c1ce960095bcfb12eea22f61cca": VISION,
    # VL-450M writes tool calls in another format.
    "309e586e2eda3d7f2db1e2a045bfb07f4c83798b23f7ac587954426302d508e9": None,
}
"""We know Liquid's templates by their hashes alone. None stands for one that no profile suits."""
