"""TOPK_V2."""

from dataclasses import dataclass

from microkiln.compiler.backends.portable.whole import TypedPointers, Whole
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region


@dataclass(frozen=True)
class _TopK(Whole):
    path = "kernels/c/top_k.c.j2"


def lower(region: Region) -> Kernel:
    return _TopK(TypedPointers.named(region.root, "data -> values indices")).kernel("top_k", region)
