"""Words and code that the advice for several libraries has in common."""

# What a pool that gives back its cache in time can cure.
CACHE_KINDS = ("stale_cache", "other_stream", "pinned_segments", "policy")


def size_classes(classes: int) -> str:
    return "a power of two" if classes == 1 else f"one of {classes} sizes for each doubling"


def round_up_code(classes: int) -> str:
    """Lines for the body of a nested function that round `size` as the `size_classes` intervention does."""
    return (
        f"        step = max(2 ** size.bit_length() // {2 * classes}, 1)\n"
        "        size = (size + step - 1) // step * step\n"
    )
