"""The names that an error offers, out of however many a trace has."""

from collections.abc import Iterable

_MOST = 10


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MOST]) + (", …" if len(distinct) > _MOST else "")
