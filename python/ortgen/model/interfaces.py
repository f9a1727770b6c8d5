"""What the compiler is told about each of a model's graphs: its names, and the changes that the core can follow."""

from collections.abc import Mapping

from ortgen.config.spec import DECODER, ENCODER, PREFILL, VISION, ModelSpec
from ortgen.tuning import Interface, Tuning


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


def decoder_interface(spec: ModelSpec) -> Interface:
    """What the decoders can take. Only one graph can share a clip's cache."""
    names, conditioned = spec.names, spec.conditioning is not None
    apart = [(names.past_key, names.present_key), (names.past_value, names.present_value)]
    pairs = [(names.past, names.present)] if names.past else apart
    return Interface(
        names.input_ids,
        names.attention_mask,
        names.position_ids,
        names.logits,
        spec.vocab_size,
        spec.context_length,
        {
            past.replace("%d", str(n)): present.replace("%d", str(n))
            for n in range(spec.layers)
            for past, present in pairs
        },
        spec.kv_heads,
        spec.head_size,
        may_page=True,
        may_select_logit_rows=not conditioned,
        may_share_cross_cache=conditioned and PREFILL not in spec.graphs,
        cross_inputs=frozenset(cross_links(spec).values()),
        source_mask=spec.source.source_mask if spec.source else "",
        conditioning_inputs=conditioning_inputs(spec),
        inputs_embeds=names.inputs_embeds,
        threads=spec.session.threads,
    )


def feeder_interface(spec: ModelSpec, name: str, later: Mapping[str, Tuning]) -> Interface:
    """For any graph but the decoder, by `name`. `later` has the tunings of those that run after it."""
    if name == VISION:
        return Interface(is_encoder=True, is_tower=True, threads=spec.session.threads)
    feeds_pages = DECODER in later and later[DECODER].attends and PREFILL not in later
    source = [spec.names.input_ids, spec.names.attention_mask] if spec.source and name == ENCODER else []
    return Interface(
        context_length=0 if DECODER in spec.graphs else spec.context_length,
        is_encoder=name == ENCODER or feeds_pages,
        cross_outputs=tuple(cross_links(spec)) if feeds_pages else (),
        conditioning_inputs=conditioning_inputs(spec).union(source),
        threads=spec.session.threads,
    )
