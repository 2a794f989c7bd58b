"""ONNX's Resize and Upsample. They become one of our resizes where that reads the same places, or else gathers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.frontends.onnx.windows import as_image, from_image
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.ir.limits import WORK
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.builder import require_size
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.indexing import Gather
from microkiln.compiler.ops.resize import ResizeBilinear

_MAX_PLACES = 2**20  # limits the length of an axis
_STEPS_PER_PLACE = 32
_TIE = 1e-6  # as in onnxruntime, a place this close to half-way is a tie that float32 has missed
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.where(_is_tie(x), np.floor(x), np.rint(x)),
    "round_prefer_ceil": lambda x: np.where(_is_tie(x), np.ceil(x), np.rint(x)),
}


def _is_tie(places: Array) -> Array:
    return np.asarray(np.abs(places - np.floor(places) - 0.5) <= _TIE)


def _resize(call: OnnxNode) -> Tensor:
    data, mode = call.input(0), call.get("mode", "nearest")
    require(mode in ("nearest", "linear", "bilinear"), f"its mode {mode!r} is not supported")
    require(not call.get("antialias"), "it antialiases")
    require(call.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    require_size([max(data.shape, default=1)], _MAX_PLACES)
    places: list[Array] = [np.arange(size, dtype=np.float32) for size in data.shape]
    axes = [axis_of(axis, len(places)) for axis in call.get("axes", []) or range(len(places))]
    scales = call.numbers("scales", 1 if call.opset < 11 else 2)
    coordinates = call.get("coordinate_transformation_mode", "asymmetric" if call.opset < 11 else "half_pixel")
    rounding = call.choice("nearest_mode", "round_prefer_floor", *_ROUNDINGS)
    for axis, given in zip(axes, scales or call.integers("sizes", 3), strict=True):
        before = np.float32(data.shape[axis])
        after, scale = (
            (int(before * np.float32(given)), np.float32(given)) if scales else (given, np.float32(given) / before)
        )
        require(after > 0, f"it resizes an axis to {after}")
        require_size([after], _MAX_PLACES)
        call.allowance.spend(WORK, _STEPS_PER_PLACE * max(data.shape[axis], after))
        if scale != 1:
            places[axis] = _positions(coordinates, data.shape[axis], after, scale)
            if mode == "nearest":
                oldest = "ceil" if scale < 1 else "floor"
                places[axis] = _ROUNDINGS[oldest if call.opset < 11 else rounding](places[axis])
            places[axis] = places[axis].clip(0, before - 1)
    changed = {axis for axis, size in enumerate(data.shape) if not np.array_equal(places[axis], np.arange(size))}
    if len(places) in (3, 4) and changed <= {2, 3}:
        image = as_image(call, data)
        if resized := _as_one(call, image, [np.zeros(1), *places[2:]][-2:], mode):
            return from_image(call, resized, len(places))
    elif len(places) == 4 and changed <= {1, 2} and (resized := _as_one(call, data, places[1:3], mode)):
        return resized
    for axis in sorted(changed):
        data = _along(call, data, axis, places[axis])
    return data


def _positions(mode: str, before: int, after: int, scale: np.float32) -> Array:
    steps = np.arange(after, dtype=np.float32)
    centred = (steps + 0.5) / scale - 0.5
    offset = before / 2 * (1 - after / (scale * before))
    choices: dict[str, Array] = {
        "asymmetric": steps / scale,
        "align_corners": steps * (before - 1) / max(after - 1, 1),
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (after > 1),
        "half_pixel_symmetric": (offset + (steps.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32),
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
    }
    require(mode in choices, f"its coordinate mode {mode!r} is not supported")
    return choices[mode]


def _as_one(call: OnnxNode, image: Tensor, places: list[Array], mode: str) -> Tensor | None:
    size = len(places[0]), len(places[1])
    for corners, centres in ((False, False), (False, True), (True, False)):
        op: ops.ResizeNearestNeighbor | ResizeBilinear
        if mode == "nearest":
            op = ops.ResizeNearestNeighbor(size, corners, centres)
            found = list(op.tables(image.shape)[1:3])
        else:
            op = ResizeBilinear(size, corners, centres)
            found = op.places(replace(image, type=replace(image.type, dtype="float32")))
        if all(np.allclose(ours, wanted, rtol=1e-6, atol=1e-6) for ours, wanted in zip(found, places, strict=True)):
            return call.apply(op, image)
    return None


def _along(call: OnnxNode, data: Tensor, axis: int, places: Array) -> Tensor:
    low = call.apply(Gather(axis), data, call.constant(np.floor(places), "int32"))
    if not (places % 1).any():
        return low
    require(data.type.dtype == "float32", f"it blends {data.type.dtype} values at places that TensorFlow Lite does not")
    high = call.apply(Gather(axis), data, call.constant(np.ceil(places), "int32"))
    weights = call.constant((places % 1).reshape(-1, *(1 for _ in data.shape[axis + 1 :])))
    return call.apply(ops.Add(), low, call.apply(ops.Mul(), call.apply(ops.Sub(), high, low), weights))


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
