"""Write a checkpoint with random weights, a Llama unless told otherwise: random_model.py FOLDER SHAPE_AS_JSON."""

import json
import sys

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def main(folder: str, shape: str) -> None:
    torch.manual_seed(0)
    settings = (
        {"model_type": "llama"}
        | json.loads(shape)
        | {"tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 1}
    )
    config = transformers.AutoConfig.for_model(**settings)
    kind = (
        transformers.AutoModelForImageTextToText if "vision_config" in settings else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.save_pretrained(folder)

    # The builder wants a tokenizer, although no text is read or written.
    words = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    roles = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)  # type: ignore[no-untyped-call]
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
