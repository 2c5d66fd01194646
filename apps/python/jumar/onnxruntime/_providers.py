import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jumar import _core

CANN = "CANNExecutionProvider"
CPU = "CPUExecutionProvider"

Providers = dict[str, dict[str, str]]  # each provider's options, in order of preference
ProviderList = Sequence[str | tuple[str, Mapping[Any, Any]]]


def get_available_providers() -> list[str]:
    """CANN is among them only where this machine has an Ascend card."""
    return _core.ort_available_providers()


def get_all_providers() -> list[str]:
    return [CANN, CPU]


def get_device() -> str:
    return "CPU"


def _pairs(
    providers: ProviderList, options: Sequence[Mapping[Any, Any]] | None
) -> Sequence[tuple[str, Mapping[Any, Any]]]:
    if not isinstance(providers, Sequence):
        raise ValueError("providers must be a list")
    pairs: list[Any]
    if options is None:
        pairs = [(provider, {}) if isinstance(provider, str) else provider for provider in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        raise ValueError("provider_options must be a list with one dict for each provider")
    for pair in pairs:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], str) and isinstance(pair[1], Mapping)):
            raise ValueError(f"a provider must be a name, with a dict of options or without, not {pair!r}")
    return pairs


def read_providers(providers: ProviderList | None, options: Sequence[Mapping[Any, Any]] | None) -> Providers:
    """Reads the two ways of giving providers. One that is unavailable or repeated causes a warning."""
    if not providers:
        return {}
    chosen: Providers = {}
    for name, provider_options in _pairs([providers] if isinstance(providers, str) else providers, options):
        # Looking for cards loads CANN, which a program that asks for the CPU does not need.
        if name != CPU and name not in get_available_providers():
            available = ", ".join(get_available_providers())
            warnings.warn(f"Specified provider '{name}' is not in available provider names: {available}", stacklevel=3)
        elif name in chosen:
            warnings.warn(f"Duplicate provider '{name}' is ignored", stacklevel=3)
        else:
            chosen[name] = {str(key): str(value) for key, value in provider_options.items()}
    return chosen
