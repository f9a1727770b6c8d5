"""What a PEFT adapter's adapter_config.json says."""

import math
import re
from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import ADAPTER_CONFIG

# The keys that make an adapter more than x @ A @ B beside a product.
_UNSUPPORTED = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "layer_replication": "repeating layers",
    "lora_bias": "a bias in an adapter",
    "target_parameters": "an adapter on stacked experts or other bare parameters",
    "trainable_token_indices": "training tokens' embeddings",
}
# PEFT turns each new variant on with a key called use_* or *_config. These leave the arithmetic as it is.
_VARIANT_KEY = re.compile(r"use_\w+|\w+_config")
_PLAIN_VARIANTS = {"use_rslora", "runtime_config", "megatron_config"}
_INITIALISER_SETTINGS = {"eva_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config"}
# The others, such as PiSSA, also change the base model's weights each time that PEFT loads the adapter.
_PLAIN_INITIALISERS = (None, True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class AdapterConfig:
    """The settings of a plain LoRA adapter."""

    settings: Settings

    @classmethod
    def read(cls, folder: ModelFolder) -> "AdapterConfig":
        """Raises ModelError, with its name, for any other kind of adapter."""
        settings = Settings.read(folder, ADAPTER_CONFIG).with_defaults({"r": 8, "lora_alpha": 8})
        if (kind := settings.word("peft_type", "LORA")) != "LORA":
            settings.refuse(f"its peft_type is {kind!r:.80}, and only 'LORA' is supported")
        if (task := settings.word("task_type", "CAUSAL_LM")) != "CAUSAL_LM":
            settings.refuse(f"its task_type is {task}, and only CAUSAL_LM is supported")
        for key, value in settings.values.items():
            is_variant = _VARIANT_KEY.fullmatch(key) and key not in _PLAIN_VARIANTS | _INITIALISER_SETTINGS
            if value and (key in _UNSUPPORTED or is_variant):
                settings.refuse(unsupported(f"it sets {key}, and {_UNSUPPORTED.get(key, 'that variant of LoRA')}"))
        if (start := settings.get("init_lora_weights")) not in _PLAIN_INITIALISERS:
            settings.refuse(unsupported(f"init_lora_weights={start!r:.80}, which can change the base model's weights,"))
        return cls(settings)

    @property
    def base(self) -> str:
        """The path or hub name of the model that the adapter was trained on; empty if it was not saved."""
        return self.settings.word("base_model_name_or_path", "")

    @property
    def revision(self) -> str:
        """The base's revision on the hub; empty for the latest."""
        return self.settings.word("revision", "")

    def rank(self, module: str) -> int:
        """`module` is a full name, such as model.layers.0.self_attn.q_proj."""
        settings, key = self._setting(module, "rank_pattern", "r")
        return settings.count(key)

    def scale(self, module: str) -> float:
        """What multiplies the module's x @ A @ B."""
        settings, key = self._setting(module, "alpha_pattern", "lora_alpha")
        rank = self.rank(module)
        return settings.number(key) / (math.sqrt(rank) if self.settings.get("use_rslora") else rank)

    def _setting(self, module: str, patterns: str, key: str) -> tuple[Settings, str]:
        """The first of the patterns that matches the end of the module's name, or else the general key."""
        overrides = self.settings.section(patterns)
        for pattern in overrides.values:
            try:
                if re.fullmatch(rf"(?:.*\.)?(?:{pattern})", module):
                    return overrides, pattern
            except (re.error, RecursionError, OverflowError):
                self.settings.refuse(f"{patterns} has the key {pattern!r:.80}, which is not a regular expression")
        return self.settings, key


def unsupported(feature: str) -> str:
    """The reason for refusing an adapter, with what to do instead."""
    return f"{feature} is not supported. Merge the adapter into its base with PEFT's merge_and_unload, and load that"
