from typing import Any, ClassVar

from memviz.replay.device import Device
from memviz.replay.settings import Setting

class Model:
    settings: ClassVar[tuple[Setting, ...]]
    tie_rules: ClassVar[tuple[str, ...]]
    ties_are_fixed: ClassVar[bool]
    device: Device
    size_classes: tuple[tuple[str, int], ...]
    limit: int
    ties: int
    def __init__(self, device: Device, **settings: Any) -> None: ...
