"""What each operation reads and writes, by address, so that overlapping regions are noticed."""

from dataclasses import dataclass

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.operations import SHRAM, DmaOp, FeatureMap, KernelOp, Span
from microkiln.boards.ethos_u.shram import BANK_BYTES, TABLE_BANKS, destroys_tables, table_address
from microkiln.simulator.ethos_u.footprint import AddressSet, Box, whole
from microkiln.simulator.ethos_u.memory import MemoryRegion, Regions

_PRIVATE_SPACE = 1 << 58  # beyond any address that a stream can form


@dataclass(frozen=True)
class Access:
    role: str
    is_write: bool
    place: FeatureMap | Span
    region: MemoryRegion
    footprint: AddressSet

    def conflicts(self, other: "Access") -> bool:
        return (self.is_write or other.is_write) and self.footprint.overlaps(other.footprint)

    def part(self, box: Box) -> AddressSet:
        """The footprint of part of a feature map. Anything else is always needed whole."""
        return (
            AddressSet.of_box(self.place, box, self.region.base)
            if isinstance(self.place, FeatureMap)
            else self.footprint
        )


def accesses_of(config: NpuConfig, operation: KernelOp | DmaOp, regions: Regions) -> list[Access]:
    """All that the operation touches, with its result first."""

    def access(role: str, place: FeatureMap | Span, is_write: bool = False, rows: int = 1, skip: int = 0) -> Access:
        if place.region == SHRAM:
            region = MemoryRegion(-_PRIVATE_SPACE, config.banks * BANK_BYTES)
        else:
            region = regions.get(place.region, MemoryRegion(_PRIVATE_SPACE * (1 + place.region), 0))
        if isinstance(place, FeatureMap):
            footprint = AddressSet.of_box(place, whole(place), region.base)
        else:
            footprint = AddressSet.of_runs(region.base + place.offset, place.length, rows, skip)
        return Access(role, is_write, place, region, footprint)

    if isinstance(operation, DmaOp):
        target = access("target", operation.target, True, operation.rows, operation.skip)
        return [target, access("source", operation.source)]
    found = [access("output", operation.ofm, True), *map(access, ("input", "second input"), operation.inputs)]
    found += [access("weights", span) for span in operation.weights]
    found += [access("scales", span) for span in operation.scales]
    if operation.output.table:
        found.append(access("table", operation.output.table))
    if destroys_tables(config, operation):
        found.append(access("working banks", Span(SHRAM, table_address(config), TABLE_BANKS * BANK_BYTES), True))
    return found
