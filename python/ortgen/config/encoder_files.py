"""The files that an encoder has beside its weights and its tokenizer.json."""

RECIPE_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "[0-9]_*/config.json",
    "[0-9]_Dense/model.safetensors",
)
"""What sentence-transformers saves."""
WORD_PIECES = "vocab.txt"
"""Older BERT checkpoints have only this list of tokens."""
POOLING_FILE = "1_Pooling/config.json"
