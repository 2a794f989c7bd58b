"""Shapes and rounding."""

from typing import NamedTuple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Shape(NamedTuple):
    height: int
    width: int
    depth: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}x{self.depth}"

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def volume(self) -> int:
        return self.area * self.depth

    def clipped(self, limit: "Shape") -> "Shape":
        return Shape(*map(min, self, limit))

    def tiled(self, tile: "Shape") -> "Shape":
        """How many tiles cover this shape along each axis."""
        return Shape(*map(ceil_div, self, tile))
