"""A model's configuration, to edit before loading it."""

import copy
import dataclasses
import json
import operator
from typing import Any, NoReturn

from ortgen._errors import ArgumentError, ModelError
from ortgen.config.genai_config import check_config, merge, provider_options
from ortgen.config.model_files import ModelFiles
from ortgen.loading import ModelSource, resolve
from ortgen.runtime.providers import ProviderList, canonical_name, device_providers

_FILTER = "device_filtering_options"


class Config:
    """The config of the model that `spec` names. Edits stay in memory, and affect only models made afterwards.

    `precision`, `device` and `tokenizer` are as for `Model`. Appending a provider later does not change the files.
    """

    def __init__(
        self,
        spec: ModelSource,
        *,
        precision: str | None = None,
        device: str | None = None,
        tokenizer: ModelSource | None = None,
    ) -> None:
        self._files = resolve(spec, precision=precision, device=device, tokenizer=tokenizer)
        self._model_data: dict[str, bytes] = {}
        # Kept apart from the list of providers, so that options survive clear_providers, as they do upstream.
        self._provider_options: dict[str, dict[str, Any]] = {}
        self._providers: list[str] = []
        self._take_providers(self._files.config)
        if device is not None:
            self.clear_providers()
            self._append_all(device_providers(device))

    @staticmethod
    def from_package_ep(config_path: ModelSource, ep: str) -> NoReturn:
        """Not supported: raises `ModelError`."""
        raise ModelError(f"ortgen does not read model packages: give Config the folder of one variant in {config_path}")

    def overlay(self, overlay: str | dict[str, Any]) -> None:
        """Merge JSON in the form of genai_config.json, or a dict, into this config."""
        try:
            values = json.loads(overlay if isinstance(overlay, str) else json.dumps(overlay))
        except (ValueError, TypeError, RecursionError) as error:
            raise ArgumentError(f"the overlay is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise ArgumentError(f"the overlay must be a JSON object, not {type(values).__name__}")
        merged = merge(copy.deepcopy(self._files.config), values)
        check_config(merged, "the overlay")
        self._take_providers(merged)
        self._files = dataclasses.replace(self._files, config=merged)

    def clear_providers(self) -> None:
        """Run on the CPU, unless a provider is appended. The providers' options are remembered."""
        self._providers.clear()

    def append_provider(self, provider: str) -> None:
        """Add a provider, such as "cuda" or "webgpu", after those already listed."""
        name = self._name(provider)
        if name not in self._providers:
            self._providers.append(name)

    def set_provider_option(self, provider: str, key: str, value: str) -> None:
        """Set one of ONNX Runtime's options for a provider, and append the provider if it is not listed."""
        self.append_provider(provider)
        self._provider_options[self._name(provider)][key] = value

    def add_model_data(self, filename: str, data: bytes | bytearray | memoryview) -> None:
        """Load the graph or external data file of this name from `data`, not from disk. Any buffer will do."""
        try:
            size = memoryview(data).nbytes
        except TypeError:
            size = 0
        if not size:
            raise ArgumentError(f"the data for {filename} must be bytes and not empty, not {data!r:.50}")
        if filename in self._model_data:
            raise ArgumentError(f"there is already data for {filename}: remove it first")
        self._model_data[filename] = bytes(data)

    def remove_model_data(self, filename: str) -> None:
        """Undo `add_model_data`. Models already made keep working."""
        if self._model_data.pop(filename, None) is None:
            raise ArgumentError(f"no data was added for {filename}")

    def set_decoder_provider_options_hardware_device_type(self, provider: str, device_type: str) -> None:
        """Use only the provider's devices of this type: "CPU", "GPU" or "NPU"."""
        if str(device_type).upper() not in ("CPU", "GPU", "NPU"):
            raise ArgumentError(f"the device type must be CPU, GPU or NPU, not {device_type!r}")
        self._filter(provider)["hardware_device_type"] = device_type.upper()

    def set_decoder_provider_options_hardware_device_id(self, provider: str, device_id: int) -> None:
        """Use only the provider's devices with this hardware id."""
        self._filter(provider)["hardware_device_id"] = operator.index(device_id)

    def set_decoder_provider_options_hardware_vendor_id(self, provider: str, vendor_id: int) -> None:
        """Use only the provider's devices from this vendor."""
        self._filter(provider)["hardware_vendor_id"] = operator.index(vendor_id)

    def clear_decoder_provider_options_hardware_device_type(self, provider: str) -> None:
        """Stop filtering the provider's devices by type."""
        self._filter(provider).pop("hardware_device_type", None)

    def clear_decoder_provider_options_hardware_device_id(self, provider: str) -> None:
        """Stop filtering the provider's devices by hardware id."""
        self._filter(provider).pop("hardware_device_id", None)

    def clear_decoder_provider_options_hardware_vendor_id(self, provider: str) -> None:
        """Stop filtering the provider's devices by vendor."""
        self._filter(provider).pop("hardware_vendor_id", None)

    def _take_providers(self, config: dict[str, Any]) -> None:
        entries = provider_options(config)
        self._append_all(entries)
        entries.clear()

    def _append_all(self, entries: ProviderList) -> None:
        for entry in entries:
            for provider, options in entry.items():
                self.append_provider(provider)
                self._provider_options[self._name(provider)].update(options)

    def _name(self, provider: str) -> str:
        if not isinstance(provider, str) or not provider:
            raise ArgumentError(f"a provider is named by a string such as 'cuda', not {provider!r}")
        name = canonical_name(provider)
        self._provider_options.setdefault(name, {})
        return name

    def _filter(self, provider: str) -> dict[str, Any]:
        values: dict[str, Any] = self._provider_options[self._name(provider)].setdefault(_FILTER, {})
        return values


def edited_files(config: Config) -> ModelFiles:
    """A copy of what a config describes, with its edits."""
    values = copy.deepcopy(config._files.config)
    provider_options(values).extend({name: copy.deepcopy(config._provider_options[name])} for name in config._providers)
    return dataclasses.replace(config._files, config=values, data=dict(config._model_data))
