"""Starts and stops the one recording of this process, and lets the program label it."""

import atexit
import gc
import math
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from memviz_collectors import children, naming, virtual_gpu
from memviz_collectors import usage as figures
from memviz_collectors.collector import COLLECTORS
from memviz_collectors.errors import MemvizError
from memviz_collectors.messages import tell
from memviz_collectors.session import Session

PathLike = str | os.PathLike[str]

# Who began the session: the program itself, something that runs it (`memviz run`, the pytest marker),
# or a recorded parent process.
Owner = Literal["program", "host", "parent"]

_LONGEST_LABEL = 10_000


class _State:
    session: Session | None = None
    last: Session | None = None
    owner: Owner = "program"
    template = ""
    copy: str | None = None  # where a hosted program that calls `start` itself wants its log


def start(path: PathLike, *, overwrite: bool = False, collectors: Iterable[str] | None = None) -> None:
    """Starts recording to `path`, in which `{pid}` and `{rank}` are filled in.

    An existing file is an error unless `overwrite` is set. `collectors` narrows the libraries that are
    watched, which are otherwise all of "cupy", "tvm" and "torch" that the program imports.
    """
    if _State.session is None or _State.owner == "parent":
        begin(path, "program", overwrite=overwrite, collectors=collectors)
    elif _State.owner == "host" and _State.copy is None:
        with _creating(path) as name:
            target = naming.make_way(name, overwrite)
            open(target, "xb").close()
        _State.copy = target
    else:
        raise _busy(_State.copy or _State.session.writer.file.path)


def stop() -> None:
    """Ends the recording, if there is one."""
    if _State.owner == "program":
        end()
    else:
        _save_copy()


@contextmanager
def record(
    path: PathLike, *, overwrite: bool = False, collectors: Iterable[str] | None = None
) -> Iterator[None]:
    """Records a `with` block. The arguments are those of `start`."""
    start(path, overwrite=overwrite, collectors=collectors)
    try:
        yield
    finally:
        stop()


def mark(label: str, /, **values: float) -> None:
    """Labels this moment, with numbers if any: `mark("step", rows=20)`. With no recording it does nothing."""
    _mark(label, "point", values)


@contextmanager
def phase(label: str, /, **values: float) -> Iterator[None]:
    """Labels a `with` block, or each call of a function that it decorates."""
    session = _State.session
    _mark(label, "begin", values)
    try:
        yield
    finally:
        if _State.session is session:
            _mark(label, "end", {})


def usage() -> dict[str, Any]:
    """The figures so far, or those of the last recording: `{"devices": [...]}`, as in a summary."""
    was_collecting = gc.isenabled()
    gc.disable()  # a collection that this work set off would free the program's blocks early
    try:
        if _State.session is not None:
            _State.session.flush()
        return {"devices": figures.devices(_State.last.writer) if _State.last else []}
    finally:
        if was_collecting:
            gc.enable()


def begin(
    path: PathLike, owner: Owner, *, overwrite: bool = False, collectors: Iterable[str] | None = None
) -> Session:
    if _State.session is not None and _State.owner != "parent":
        raise _busy(_State.session.writer.file.path)
    names = _checked_names(collectors)
    with _creating(path) as name:
        session = Session(naming.make_way(name, overwrite), names)
        session.writer.create()
    end()
    _enter(session, owner, os.path.abspath(path))
    return session


def end() -> None:
    _save_copy()
    session, _State.session = _State.session, None
    if session is not None:
        children.withdraw()
        session.end()


def start_in_child() -> None:
    """Records a spawned process as its parent ordered."""
    if orders := children.received():
        if orders.virtual_gpu:
            virtual_gpu.use_virtual_gpu(*orders.virtual_gpu)
        _enter_as_child(orders.template, orders.collectors, orders.rank)


def _enter(session: Session, owner: Owner, template: str) -> None:
    _State.session = _State.last = session
    _State.owner, _State.template = owner, template
    gpu = virtual_gpu.current()
    children.give(
        children.Orders(template, session.names, naming.rank(), (gpu.size, gpu.count) if gpu else None)
    )
    session.begin()


def _enter_as_child(template: str, names: list[str], parents_rank: int | None) -> None:
    _enter(Session(naming.for_child(template, parents_rank), names), "parent", template)


def _after_fork() -> None:
    session, _State.session, _State.copy = _State.session, None, None
    if session is None:
        return
    session.end_in_child()
    _enter_as_child(_State.template, session.names, naming.rank())
    # A worker of multiprocessing leaves by os._exit, and runs only the finalizers that it added itself.
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_State.session, lambda _: util.Finalize(None, end, exitpriority=-100))


def _save_copy() -> None:
    path, _State.copy = _State.copy, None
    if path is not None and _State.session is not None:
        try:
            _State.session.copy_to(path)
        except OSError as error:
            tell(f"{path}: can't be written ({error.strerror}). The program goes on.")


def _mark(label: object, kind: Literal["point", "begin", "end"], values: dict[str, Any]) -> None:
    if (session := _State.session) is None:
        return
    numbers = {}
    for key, value in values.items():
        try:
            number = _as_number(value)
        except Exception:
            session.writer.note(f"The mark value {key!r} was left out where it was not a finite number.")
        else:
            numbers[key] = number
    session.writer.mark(str(label)[:_LONGEST_LABEL], kind, numbers)


def _as_number(value: Any) -> float:
    if isinstance(value, str | bytes) or not math.isfinite(number := float(value)):
        raise ValueError(value)
    with suppress(TypeError):
        return int(operator.index(value))
    return number


def _checked_names(collectors: Iterable[str] | None) -> list[str]:
    names = [collectors] if isinstance(collectors, str) else list(dict.fromkeys(collectors or COLLECTORS))
    for name in names:
        if name not in COLLECTORS:
            raise MemvizError(f"There is no collector named {name!r}. Choose from {', '.join(COLLECTORS)}.")
    return names


@contextmanager
def _creating(path: PathLike) -> Iterator[str]:
    name = naming.fill(os.fsdecode(path))
    try:
        yield name
    except OSError as error:
        raise MemvizError(f"{name}: can't be written ({error.strerror}). Choose another path.") from None
    except ValueError as error:
        raise MemvizError(f"{name!r}: can't be written ({error}). Choose another path.") from None


def _busy(path: str) -> MemvizError:
    return MemvizError(f"{path}: is still being recorded. Call memviz.stop() before starting again.")


atexit.register(end)
os.register_at_fork(after_in_child=_after_fork)
