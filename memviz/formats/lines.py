"""Text in whatever encoding it was saved, as runs of whole UTF-8 lines."""

import codecs
import os
from collections.abc import Iterator
from typing import BinaryIO

from memviz.formats import limits
from memviz.progress import Task
from memviz_collectors.errors import MemvizError
from memviz_collectors.sizes import format_size

LINE_ENDS = (b"\n", b"\r")
_PADDING = b"\0\x1a"  # what a crash, or DOS, leaves after the last line


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, told from the byte-order mark or from the zeros beside ASCII letters."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        start = head[:8].decode(encoding, "replace")
        if start.startswith("\ufeff") or (start and start.isascii() and "\0" not in start):
            return encoding
    return None


def head_text(head: bytes) -> str:
    return head.decode(_wide_encoding(head) or "utf-8", "replace").lstrip("\ufeff")


def runs(file: BinaryIO, name: str, size: int, quote: bytes | None = None) -> Iterator[bytes]:
    """Runs of about `size` bytes, never cut between two `quote`s. A last line with no end comes alone."""
    rest = b""
    for piece in _pieces(file, size):
        rest += piece
        cut = _last_line_end(rest, quote)
        if not cut and len(rest) > limits.MAX_LINE_BYTES:
            raise MemvizError(
                f"{name}: has a line of over {format_size(limits.MAX_LINE_BYTES)}, which is past the limit. "
                "A table has one event a line."
            )
        if cut:
            yield _as_utf8(rest[:cut])
            rest = rest[cut:]
    if rest := rest.rstrip(_PADDING):
        yield _as_utf8(rest)


def _pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    total = file.seek(0, os.SEEK_END)
    file.seek(0)
    encoding = _wide_encoding(file.read(8))
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    file.seek(0)
    mark = codecs.BOM_UTF8
    with Task("Reading", total) as task:
        while piece := file.read(size):
            yield (decoder.decode(piece).encode() if decoder else piece).removeprefix(mark)
            mark = b""
            task.update(file.tell())


def _last_line_end(text: bytes, quote: bytes | None) -> int:
    """Where the last whole line ends, or 0."""
    cut = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1  # a final CR may be half of a CRLF
    if quote and quote in text and text.count(quote, 0, cut) % 2:
        return _before_open_quote(text, cut, quote)
    return cut


def _before_open_quote(text: bytes, cut: int, quote: bytes) -> int:
    """Steps back to a line end outside quotes. A quote that stays open for long is a stray one."""
    line_end, start = text[cut - 1 : cut], cut
    while start > max(0, cut - limits.HEAD_BYTES):
        end, start = start, text.rfind(line_end, 0, start - 1) + 1
        if text.count(quote, start, end) % 2:
            return start if cut - start < limits.HEAD_BYTES else cut
    return cut


def _as_utf8(text: bytes) -> bytes:
    if text.isascii():
        return text
    try:
        text.decode()
    except UnicodeDecodeError:  # Excel's plain "CSV" is in the Windows code page
        return text.decode("cp1252", "replace").encode()
    return text
