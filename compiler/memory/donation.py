"""Buffer donation: finds the inputs that a region may place and write over, since nothing needs them after it."""

from collections import Counter
from collections.abc import Sequence

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor


class Donation:
    def __init__(self, graph: Graph, regions: Sequence[Region]) -> None:
        self._regions = regions
        self._placed: set[Tensor] = set()
        self._viewed: dict[Tensor, Tensor] = {}
        self._last_reader: dict[Tensor, int] = {}
        for index, region in enumerate(regions):
            self._last_reader |= {self._storage(tensor): index for tensor in region.inputs}
            if region.backend is None:
                self._viewed[region.output] = self._storage(region.inputs[0])
        self._last_reader |= {self._storage(port.tensor): len(regions) for port in graph.outputs}

    def note(self, layer: Layer) -> None:
        """Records the tensors that the layer gives a place, so that no later one moves them."""
        self._placed.update(self._storage(tensor) for tensor, _ in layer.pins)
        self._placed.update(layer.outputs if layer.kernel and layer.kernel.schedules else ())

    def donated_to(self, index: int) -> frozenset[Tensor]:
        """That region's inputs that nothing reads later or under another name, and that have no place yet."""
        stored = {tensor: self._storage(tensor) for tensor in self._regions[index].inputs}
        names = Counter(stored.values())
        return frozenset(
            tensor
            for tensor, storage in stored.items()
            if self._last_reader[storage] == index and names[storage] == 1
            if not storage.is_constant and storage not in self._placed
        )

    def _storage(self, tensor: Tensor) -> Tensor:
        return self._viewed.get(tensor, tensor)
