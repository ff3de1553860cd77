"""The allocator's settings, under the names of PYTORCH_CUDA_ALLOC_CONF."""

import re
from collections.abc import Mapping
from typing import Any

MIB = 2**20
SMALL_BLOCK = MIB  # the largest block in the small pool
SMALL_SEGMENT = 2 * MIB
LARGE_SEGMENT_MB = 20
UNLIMITED = 2**64 - 1

_INTERVALS = 16  # roundup_power2_divisions has a value for each power of two from 1 MiB


def read_settings(recorded: object) -> dict[str, Any]:
    """The settings in a snapshot's `allocator_settings` that affect placement and aren't the default."""
    if not isinstance(recorded, dict):
        return {}
    settings = _read_conf(recorded.get("PYTORCH_CUDA_ALLOC_CONF"))
    split = recorded.get("max_split_size")
    if isinstance(split, int) and MIB <= split < 2**62:
        settings["max_split_size_mb"] = split // MIB
    threshold = recorded.get("garbage_collection_threshold")
    if isinstance(threshold, float) and 0 < threshold < 1:
        settings["garbage_collection_threshold"] = threshold
    if recorded.get("expandable_segments") is True:
        settings["expandable_segments"] = True
    if divisions := _read_divisions(recorded.get("roundup_power2_divisions")):
        settings["roundup_power2_divisions"] = divisions
    return settings


def _read_conf(conf: object) -> dict[str, Any]:
    """The settings that a snapshot gives only inside the text of the variable."""
    text = "".join(conf[:4096].split()) if isinstance(conf, str) else ""
    settings: dict[str, Any] = {}
    for key, value in re.findall(
        r"(large_segment_size_mb|max_non_split_rounding_mb):([1-9][0-9]{0,8})", text
    ):
        settings[key] = int(value)
    for value in re.findall(r"per_process_memory_fraction:(0?\.[0-9]+)", text):
        settings["memory_fraction"] = float(value)
    return settings


def _read_divisions(recorded: object) -> int | str:
    if not isinstance(recorded, dict):
        return 0
    found = (recorded.get(str(2**interval)) for interval in range(_INTERVALS))
    steps = [step if isinstance(step, int) and _is_step(step) else 0 for step in found]
    if len(set(steps)) == 1:
        return steps[0]
    changes = [i for i in range(_INTERVALS - 1) if steps[i] != steps[i + 1]]
    listed = [f"{2**i}:{steps[i]}" for i in range(changes[0], changes[-1] + 1)]
    return f"[{','.join(listed)},>:{steps[-1]}]"


def _is_step(number: int) -> bool:
    return 0 <= number <= 2**20 and number & (number - 1) == 0


def parse_divisions(setting: object) -> list[int]:
    """The steps in each interval, from `4` or `[256:1,512:2,>:4]`. Raises ValueError on anything else."""
    text = "".join(str(setting or 0).split())
    steps = [0] * _INTERVALS
    following = 0  # the first interval that no entry has named yet
    for entry in text[1:-1].split(",") if text[0] + text[-1] == "[]" else [f">:{text}"]:
        bound, step = entry.split(":")
        if not _is_step(int(step)) or not (bound == ">" or (int(bound) and _is_step(int(bound)))):
            raise ValueError(entry)
        last = _INTERVALS - 1 if bound == ">" else min(int(bound).bit_length(), _INTERVALS) - 1
        first = following if bound == ">" or following == 0 else last
        steps[first : last + 1] = [int(step)] * (last + 1 - first)
        following = last + 1
    return steps


def max_split_size(settings: Mapping[str, Any]) -> int:
    megabytes = settings.get("max_split_size_mb")
    return min(megabytes * MIB, UNLIMITED) if megabytes else UNLIMITED
