"""The checker's rules, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from microkiln.errors import CheckFailed

_SHOWN = 10


class Rule(StrEnum):
    DMA_WAIT = "dma-wait"
    KERNEL_WAIT = "kernel-wait"
    BLOCKDEP = "blockdep"
    BLOCK_SHAPE = "block-shape"
    SHRAM_FIT = "shram-fit"
    SHRAM_OVERLAP = "shram-overlap"
    TABLE = "table"
    OFM_SCALE = "ofm-scale"
    OVERWRITE = "overwrite"
    ALIGNMENT = "alignment"
    OUTSIDE_REGION = "outside-region"
    CONSTANT_WRITE = "constant-write"


Problem = tuple[Rule, str]  # a finding that has no offset yet


@dataclass(frozen=True)
class Finding:
    offset: int
    rule: Rule
    detail: str

    def __str__(self) -> str:
        return f"NPU command at {self.offset:#06x} breaks rule {self.rule}: {self.detail}"


def failed_check(findings: Sequence[Finding]) -> CheckFailed:
    more = [f"and {len(findings) - _SHOWN} more"] if len(findings) > _SHOWN else []
    return CheckFailed("npu-check", *map(str, findings[:_SHOWN]), *more)


def require_no_findings(findings: Sequence[Finding]) -> None:
    if findings:
        raise failed_check(findings)
