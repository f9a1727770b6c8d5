"""What the compiler may do to the graphs that are not a decoder: an encoder, and a prefill graph."""

from collections.abc import Mapping

from ortgen.config.spec import DECODER, ENCODER, PREFILL, ModelSpec
from ortgen.tuning import Interface, Tuning

MERGED_SWITCH = "use_cache_branch"


def cross_links(spec: ModelSpec) -> dict[str, str]:
    """The decoder's inputs for the keys and values of cross-attention, by the outputs that make them."""
    links = spec.conditioning.links if spec.conditioning else ()
    return {
        made.replace("%d", str(layer)): taken.replace("%d", str(layer))
        for made, taken in links
        if "%d" in made
        for layer in range(spec.layers)
    }


def conditioning_inputs(spec: ModelSpec) -> frozenset[str]:
    """The inputs for the features, and for the encoder's hidden states."""
    if spec.conditioning is None:
        return frozenset()
    return frozenset([spec.conditioning.input, *(taken for _, taken in spec.conditioning.links if "%d" not in taken)])


def feeder_interface(spec: ModelSpec, name: str, later: Mapping[str, Tuning]) -> Interface:
    """For the graph called `name`. `later` has the tunings of those that run after it."""
    feeds_pages = DECODER in later and later[DECODER].attends and PREFILL not in later
    return Interface(
        is_encoder=name == ENCODER or feeds_pages,
        cross_outputs=tuple(cross_links(spec)) if feeds_pages else (),
        conditioning_inputs=conditioning_inputs(spec),
        threads=spec.session.threads,
    )
