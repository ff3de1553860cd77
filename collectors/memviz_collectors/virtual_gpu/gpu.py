"""The state of the virtual GPU."""

from memviz_collectors.virtual_gpu.ledger import Ledger
from memviz_collectors.virtual_gpu.read_back import ReadBacks


class VirtualGpu:
    def __init__(self, size: int, count: int) -> None:
        self.ledger = Ledger(size)
        self.count = count
        self.read_backs = ReadBacks()

    @property
    def size(self) -> int:
        """The memory of each device."""
        return self.ledger.capacity

    @property
    def read_back_at(self) -> str | None:
        """The `path:line` at which the program first read device data, if it has."""
        return self.read_backs.first_site
