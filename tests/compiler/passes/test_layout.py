"""The passes that remove data movement. Each must keep every result, and leave the operators that are named."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, Port
from microkiln.compiler.ir.tensor import Quantization, Tensor, TensorType
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops.builder import Builder
from microkiln.compiler.ops.indexing import Gather
from microkiln.compiler.ops.rearrange import BatchToSpaceNd, SpaceToBatchNd, Tile, Transpose
from microkiln.compiler.passes import optimize
from microkiln.compiler.reference import evaluate
from tests.compiler.backends.test_kernels import SEEDS
from tests.support.environment import CASES

SCALE = Quantization.per_tensor(0.1, -7)
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Net(Builder):
    def __init__(self, shape, seed=0, scale=SCALE):
        super().__init__("tensor")
        self.x = Tensor("x", TensorType("int8" if scale else "float32", shape, scale))
        self.random = np.random.default_rng(seed)

    def noise(self, shape, scale=SCALE):
        return self.constant(
            self.random.integers(-99, 99, shape), self.x.type.dtype, self.x.type.quantization and scale
        )

    def weighted(self, op, data, *shape):
        weights = self.noise((*shape, data.shape[-1]), Quantization.per_tensor(0.003, 0))
        bias = self.constant(np.arange(shape[0]), "int32" if data.type.quantization else "float32")
        return self.apply(op, data, weights, bias)

    def conv(self, data, taps=(3, 3), **attributes):
        return self.weighted(ops.Conv2D(**attributes), data, 4, *taps)

    def pad(self, data, before, after, value=-7):
        return self.apply(ops.Pad(before, after, value), data)

    def remaining(self, *outputs):
        ports = tuple(Port(str(index), tensor) for index, tensor in enumerate(outputs))
        return remaining(Graph((Port("x", self.x),), ports, tuple(self.nodes)))


def remaining(graph):
    """The names of the operators with code that `optimize` leaves."""
    result = optimize(graph)
    for inputs in zip(*seeded_inputs(graph, 2, 0), strict=True):
        for found, wanted in zip(evaluate(result, inputs), evaluate(graph, inputs), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
    return " ".join(node.op.name for node in result.nodes if not node.op.is_view)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("causal_dilated_conv1d", "CONV_2D ADD CONV_2D ADD FULLY_CONNECTED"),
        ("open_batch_dilated_conv2d", "CONV_2D ADD"),
        ("space_to_batch_padding", "CONV_2D"),
        ("net_unet", "RESIZE_NEAREST_NEIGHBOR CONCATENATION CONV_2D LOGISTIC"),
    ],
)
def test_what_the_converter_writes(name, expected):
    found = remaining(microkiln.load(CASES / f"{name}.tflite"))
    assert found.endswith(expected)
    assert not {"PAD", "SLICE", "TILE", "SPACE_TO_BATCH_ND"} & set(found.split())


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(("before", "after", "cut", "rest"), [(1, 2, 1, ""), (0, 0, 0, ""), (0, 0, 2, " SLICE")])
def test_a_sandwich_over_one_axis(axis, before, after, cut, rest):
    net = Net((2, 12, 3))
    split = net.apply(SpaceToBatchNd((3,)), net.pad(net.x, (0, before, 0), (0, after, 0)))
    image = net.reshape(split, (6, *(split.shape[1], 1)[:: 3 - 2 * axis], 3))
    result = net.conv(image, (2, 1)[:: 3 - 2 * axis])
    joined = net.apply(BatchToSpaceNd((3,)), net.reshape(result, (6, split.shape[1] - 1, 4)))
    assert net.remaining(net.take(joined, 1, range(joined.shape[1] - cut))) == f"CONV_2D{rest}"


@pytest.mark.parametrize(
    ("attributes", "block", "folds"),
    [({"padding": (1, 1, 0, 1)}, (2, 3), True), ({"stride": (2, 1)}, (2, 3), False), ({}, (3, 2), False)],
)
def test_a_sandwich_over_two_axes(attributes, block, folds):
    net = Net((1, 10, 12, 3))
    result = net.apply(BatchToSpaceNd(block), net.conv(net.apply(SpaceToBatchNd((2, 3)), net.x), **attributes))
    assert (net.remaining(result) == "CONV_2D") == folds


@pytest.mark.parametrize(
    ("before", "value", "folds"),
    [((0, 2, 1, 0), -7, True), ((0, 1, 1, 0), 0, False), ((0, 1, 1, 1), -7, False), ((0, 3, 0, 0), -7, False)],
)
def test_a_pad_before_a_convolution(before, value, folds):
    net = Net((1, 5, 6, 3))
    result = net.conv(net.pad(net.x, before, (0, 0, 2, 0), value), stride=(1, 2))
    assert net.remaining(result) == ("CONV_2D" if folds else "PAD CONV_2D")


@pytest.mark.parametrize("scale", [SCALE, None])
@pytest.mark.parametrize(
    ("activation", "kind", "folds"),
    [("relu", ops.MaxPool2D, True), ("none", ops.MaxPool2D, False), ("relu", ops.AveragePool2D, False)],
)
def test_a_pad_before_a_pool(scale, activation, kind, folds):
    net = Net((1, 7, 7, 3), scale=scale)
    padded = net.pad(net.conv(net.x, activation=activation), (0, 1, 1, 0), (0, 1, 1, 0), -7 if scale else 0)
    assert ("PAD" not in net.remaining(net.apply(kind((3, 3), (2, 2)), padded))) == folds


@pytest.mark.parametrize("scale", [SCALE, None])
def test_activations(scale):
    net = Net((1, 5, 5, 3), scale=scale)
    six, five = (net.constant(*([10 * n - 7, "int8", scale] if scale else [n])) for n in (6, 5))
    clamped = net.apply(ops.Minimum(), net.apply(ops.Relu(), net.reshape(net.conv(net.x), (9, 4))), six)
    assert net.remaining(clamped) == ("CONV_2D" if scale else "CONV_2D MINIMUM")
    assert net.remaining(net.apply(ops.Minimum(), net.conv(net.x), five)) == "CONV_2D MINIMUM"


def test_an_activation_that_rescales_stays():
    net = Net((1, 5, 5, 3))
    result = net.apply(ops.Relu(), net.conv(net.x), quantization=Quantization.per_tensor(0.05, -128))
    assert net.remaining(result) == "CONV_2D RELU"


def test_idle_moves():
    net = Net((2, 1, 4))
    result = net.apply(ops.Concatenation(1), net.pad(net.x, (0, 0, 0), (0, 0, 0)))
    result = net.apply(Tile((1, 1, 1)), net.apply(Transpose((1, 0, 2)), result))
    assert net.remaining(net.apply(Gather(2), result, net.constant(range(4), "int32"))) == ""
    assert net.remaining(net.apply(Gather(2), net.x, net.constant([[3], [1]], "int32"))) == "SLICE"
    assert net.remaining(net.apply(Gather(2), net.x, net.constant([0, 1, 3], "int32"))) == "GATHER"


def test_tiles_that_repeat_the_whole_image_are_no_resize():
    net = Net((1, 2, 3, 2))
    tiled = net.apply(Tile((1, 2, 1, 1, 1)), net.reshape(net.x, (1, 1, 2, 3, 2)))
    assert net.remaining(net.reshape(tiled, (1, 4, 3, 2))) == "TILE"


def test_a_network_in_nchw_keeps_one_transpose():
    net = Net((1, 3, 6, 5))

    def conv(data):
        return net.transpose(net.conv(net.transpose(net.pad(data, (0, 0, 1, 1), (0, 0, 1, 1)), NHWC)), NCHW)

    first = conv(net.x)
    total = net.apply(ops.Add(), net.apply(ops.Mul(), conv(first), net.noise((4, 1, 1))), first)
    gated = net.apply(ops.Mul(), total, net.apply(ops.Mean((2, 3), keep_dims=True), total))
    result = net.weighted(ops.FullyConnected(), net.reshape(net.join([gated, first], 1), (1, 240)), 3)
    assert net.remaining(result) == "TRANSPOSE CONV_2D CONV_2D MUL ADD MEAN MUL CONCATENATION FULLY_CONNECTED"


def test_a_shuffle_of_channels_is_one_transpose():
    net = Net((1, 5, 6, 3))
    groups = net.reshape(net.transpose(net.conv(net.x), NCHW), (1, 2, 2, 3, 4))
    shuffled = net.reshape(net.transpose(groups, (0, 2, 1, 3, 4)), (1, 4, 3, 4))
    assert net.remaining(net.conv(net.transpose(shuffled, NHWC))) == "CONV_2D TRANSPOSE CONV_2D"


def test_the_pad_of_a_channels_first_sequence_is_folded():
    net = Net((1, 3, 8))
    image = net.reshape(net.transpose(net.pad(net.x, (0, 0, 2), (0, 0, 0)), (0, 2, 1)), (1, 1, 10, 3))
    assert net.remaining(net.conv(image, (1, 3))) == "TRANSPOSE CONV_2D"


def grow(net, data, others):
    random, rank = net.random, len(data.shape)
    axis, order = int(random.integers(rank)), random.permutation(rank).tolist()
    alike = [each for each in others if each.shape == data.shape]
    shape = list(data.shape)
    match random.integers(11):
        case 0:
            return net.apply(ops.Sub(), data, alike[random.integers(len(alike))])
        case 1:
            return net.apply(ops.Add(), net.noise([random.choice([1, n]) for n in shape[axis:]]), data)
        case 2:
            return net.pad(data, *(tuple(random.integers(2, size=rank).tolist()) for _ in range(2)))
        case 3:
            return net.take(data, axis, range(shape[axis])[::-2])
        case 4:
            return net.join([data, alike[0]], axis)
        case 5:
            mean = net.apply(ops.Mean((axis,), keep_dims=rank == 1 or random.random() < 0.5), data)
            return net.apply(ops.Sub(), data, mean) if axis == 0 else mean
        case 6:
            parts = [2, shape[axis] // 2] if shape[axis] % 2 == 0 else [1, shape[axis]]
            return net.reshape(data, shape[:axis] + parts + shape[axis + 1 :])
        case 7:
            merged = net.reshape(data, [*shape[:axis], int(np.prod(shape[axis : axis + 2])), *shape[axis + 2 :]])
            return net.weighted(ops.FullyConnected(keep_dims=True), merged, 3) if random.random() < 0.5 else merged
    return net.transpose(data, order)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_keep_their_results_and_lose_transposes(seed):
    before = after = 0
    for index in range(60):
        net = Net(((2, 2, 2), (1, 4, 3, 2), (3, 1, 4))[index % 3], [seed, index])
        tensors = [net.x]
        for _ in range(9):
            tensors.append(grow(net, tensors[-net.random.integers(1, min(len(tensors), 2) + 1)], tensors))
        before += sum(isinstance(node.op, Transpose) for node in net.nodes)
        after += net.remaining(*tensors[-3:]).count("TRANSPOSE")
    assert after < before
