"""The last step of a single-shot detector: decode boxes against their anchors, and keep the best that stand apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_dtype, require_quantized

_MAX_SLOTS = 2**20


@dataclass(frozen=True)
class DetectionPostProcess(Operator):
    """From encodings [1, box, 4 or more], scores [1, box, class] and anchors [box, 4], to the detections' corners,
    classes, scores and count. The scores may have a background class first. Slots past the count are zeros."""

    name = "TFLite_Detection_PostProcess"
    arity = 3
    dtypes = ("int8", "uint8", "float32")

    max_detections: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    use_regular_nms: bool = False  # each class suppresses its own boxes, rather than each box by its best class
    detections_per_class: int = 100  # only with `use_regular_nms`
    max_classes_per_detection: int = 1  # only without it

    @property
    def scales(self) -> tuple[float, ...]:
        return self.y_scale, self.x_scale, self.h_scale, self.w_scale

    @property
    def kept(self) -> int:
        """The most boxes that one round of suppression can add to the detections."""
        return min(self.detections_per_class, self.max_detections) if self.use_regular_nms else self.max_detections

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        encodings, scores, anchors = (tensor.shape for tensor in inputs)
        require(
            len(encodings) == len(scores) == 3 and encodings[:2] == scores[:2] and anchors == (scores[1], 4),
            f"its boxes {list(encodings)}, scores {list(scores)} and anchors {list(anchors)} do not fit each other",
        )
        require(encodings[0] == 1 and encodings[2] >= 4, f"its boxes {list(encodings)} are not [1, N, 4]")
        require(
            self.num_classes > 0 and scores[2] - self.num_classes in (0, 1),
            f"it has {scores[2]} scores for {self.num_classes} classes",
        )
        slots = self.max_detections * self.max_classes_per_detection
        require(self.kept > 0 and 0 < slots <= _MAX_SLOTS, f"its limits on detections are outside 1 to {_MAX_SLOTS}")
        require(0 < self.nms_iou_threshold <= 1, f"its nms_iou_threshold {self.nms_iou_threshold:g} is outside 0 to 1")
        require(all(0 < scale < math.inf for scale in self.scales), f"its scales {self.scales} are not all positive")
        return (1, slots, 4), (1, slots), (1, slots), (1,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for role, tensor in zip(("box input", "score input", "anchor input"), inputs, strict=True):
            require_dtype(tensor, role, self.dtypes)
            if tensor.type.dtype != "float32":
                require_quantized(tensor, role)
        for tensor in outputs:
            require_dtype(tensor, "output", ("float32",))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        encodings, scores, anchors = map(_real, node.inputs, values)
        scores = scores[0, :, -self.num_classes :]
        with np.errstate(all="ignore"):
            corners = self._decoded(encodings[0, :, :4], anchors)
            found = self._by_class(corners, scores) if self.use_regular_nms else self._by_box(corners, scores)
        outputs = boxes, classes, confidences, count = [np.zeros(each.shape, np.float32) for each in node.outputs]
        for slot, box, label in found:
            boxes[0, slot], classes[0, slot], confidences[0, slot] = corners[box], label, scores[box, label]
        count[0] = len(found) if self.use_regular_nms else len({box for _, box, _ in found})
        return tuple(outputs)

    def work(self, node: Node) -> int:
        rounds, boxes = self.num_classes if self.use_regular_nms else 1, node.inputs[2].shape[0]
        return super().work(node) + rounds * boxes * (self.max_detections + boxes.bit_length() + 16)

    def _decoded(self, encodings: Array, anchors: Array) -> Array:
        steps = encodings / np.array(self.scales)
        centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (np.exp(steps[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
        return np.hstack([centres - halves, centres + halves])

    def _by_box(self, corners: Array, scores: Array) -> list[tuple[int, int, int]]:
        """Each detection's slot, box and class."""
        width = self.max_classes_per_detection
        return [
            (place * width + rank, box, label)
            for place, box in enumerate(self._survivors(corners, scores.max(1)))
            for rank, label in enumerate(_best_first(scores[box])[:width])
        ]

    def _by_class(self, corners: Array, scores: Array) -> list[tuple[int, int, int]]:
        pairs = [(box, label) for label, column in enumerate(scores.T) for box in self._survivors(corners, column)]
        pairs.sort(key=lambda pair: -scores[pair])
        return [(slot, *pair) for slot, pair in enumerate(pairs[: self.max_detections])]

    def _survivors(self, corners: Array, scores: Array) -> list[int]:
        kept: list[int] = []
        for box in _best_first(scores):
            if len(kept) == self.kept or not scores[box] >= np.float32(self.nms_score_threshold):
                break
            if not (_overlaps(corners[kept], corners[box]) > np.float32(self.nms_iou_threshold)).any():
                kept.append(box)
        return kept

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        """A corner is a difference, and the other outputs are copies."""
        corners, *others = magnitudes
        return [4 * corners.max(-1, keepdims=True) * np.ones(corners.shape), *map(np.zeros_like, others)]


def _real(tensor: Tensor, values: Array) -> Array:
    if values.dtype == np.float32:
        return values
    real: Array = (values.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
    return real


def _best_first(scores: Array) -> list[int]:
    return list(np.argsort(-scores, kind="stable"))


def _overlaps(others: Array, box: Array) -> Array:
    """The intersections over the unions."""
    common = (np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])).clip(min=0).prod(1)
    ratios: Array = common / ((others[:, 2:] - others[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - common)
    return ratios
