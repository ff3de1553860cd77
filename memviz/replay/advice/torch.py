"""The changes that are open to a PyTorch program."""

from collections.abc import Iterator
from typing import Any

from memviz.replay.advice.edits import Terms, edits
from memviz.replay.advice.result import Candidate
from memviz.replay.advice.search import Search
from memviz.replay.advice.wording import CACHE_KINDS, size_classes
from memviz_collectors.sizes import format_size

_TERMS = Terms(
    clear="torch.cuda.empty_cache()",
    bound="Pad the tensors made at {site} to their largest shape.",
    own_pool="Make one `own = torch.cuda.MemPool()`, and put {site} under "
    "`with torch.cuda.use_mem_pool(own):`.",
)

# A candidate replaces the user's own tuning of these, which may be what does the harm.
_UNTUNED = dict.fromkeys(("max_split_size_mb", "roundup_power2_divisions", "garbage_collection_threshold"))

_CAP = """\
import torch

torch.cuda.set_per_process_memory_fraction(
    min({size} / torch.cuda.get_device_properties({device}).total_memory, 1.0), {device}
)
"""


def candidates(search: Search) -> Iterator[Candidate]:
    """The likeliest come first, since a quick search may not get far."""
    recorded = search.choice.settings
    defaults = {setting.name: setting.default for setting in search.choice.allocator.settings}
    if not recorded["expandable_segments"]:
        yield _conf(search, "Turn on expandable segments", CACHE_KINDS, expandable_segments=True)
    if tuned := [name for name in _UNTUNED if recorded[name] != defaults[name]]:
        yield _conf(search, f"Remove {' and '.join(tuned)}", ("policy", "rounding"))
    for classes in (4, 2, 8, 16):
        change = f"Round requests up to {size_classes(classes)}"
        yield _conf(search, change, ("stale_cache",), roundup_power2_divisions=classes)
    for size in (128, 32, 64, 256, 512):
        change = f"Never split blocks of {size} MiB or more"
        yield _conf(search, change, ("pinned_segments",), max_split_size_mb=size)
    if recorded["memory_fraction"] != defaults["memory_fraction"]:
        yield from _under_a_fraction(search)
    elif not recorded["expandable_segments"]:
        yield from _caps(search)
    yield from edits(search, _TERMS)


def _conf(search: Search, change: str, addresses: tuple[str, ...], **settings: Any) -> Candidate:
    """The variable is given whole, with the recorded settings that stay."""
    recorded = search.choice.settings
    defaults = {setting.name: setting.default for setting in search.choice.allocator.settings}
    options = {**{name: None for name in _UNTUNED if recorded[name] != defaults[name]}, **settings}
    entries = [
        f"{name}:{value}"
        for name, value in {**recorded, **options}.items()
        if value not in (None, defaults[name]) and name != "memory_fraction"
    ]
    has_fraction = recorded["memory_fraction"] != defaults["memory_fraction"]
    return Candidate(
        kind=" ".join(settings) or "defaults",
        change=change,
        options=options,
        env={"PYTORCH_CUDA_ALLOC_CONF": ",".join(entries)},
        caution="The memory fraction is replayed as recorded, so keep it." if has_fraction else "",
        addresses=addresses,
    )


def _under_a_fraction(search: Search) -> Iterator[Candidate]:
    for threshold in (0.6, 0.8):
        change = f"Give back old cached blocks above {threshold:.0%} of the memory fraction"
        yield _conf(search, change, CACHE_KINDS, garbage_collection_threshold=threshold)
    if search.ends_in_oom:
        yield Candidate(
            kind="no limit",
            change="Lift the memory fraction",
            options={"memory_fraction": None},
            edit="Remove the call to torch.cuda.set_per_process_memory_fraction.",
            addresses=("oom",),
        )


def _caps(search: Search) -> Iterator[Candidate]:
    """To the allocator, a memory fraction is a smaller device."""
    for size in search.limits("capacity"):
        yield Candidate(
            kind="limit",
            change=f"Limit the allocator to {format_size(size)}",
            options={"capacity": size},
            code=_CAP.format(size=size, device=search.device.number),
            caution="The allocator clears its cache at the limit, and a run that really needs more fails.",
            addresses=CACHE_KINDS,
        )
