"""Which record number comes next, whatever stores the count."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self


def replica_range(payload_bits: int, replica: int, replicas: int) -> range:
    size = (1 << payload_bits) // replicas
    return range(replica * size, (replica + 1) * size)


@dataclass
class NumberCounter:
    """Numbers run upward from `origin`, an offset into their range, and wrap."""

    numbers: range
    origin: int
    issued: int = 0

    @classmethod
    def fresh(cls, numbers: range) -> Self:
        """From a random origin, a lost or second ledger is unlikely to reuse this one's numbers."""
        return cls(numbers, secrets.randbelow(numbers.stop - numbers.start))

    @property
    def size(self) -> int:
        return self.numbers.stop - self.numbers.start  # `len` stops at 63 bits

    @property
    def share_left(self) -> float:
        return 1 - self.issued / self.size

    def take(self, is_taken: Callable[[int], bool]) -> int | None:
        """The next number that isn't taken, or None if there is none."""
        while self.issued < self.size:
            number = self.numbers.start + (self.origin + self.issued) % self.size
            self.issued += 1
            if not is_taken(number):
                return number
        return None
