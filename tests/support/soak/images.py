"""Networks on images, with every kind of layer that the passes fuse, the kernels tune or the NPU takes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Port, State
from microkiln.compiler.ir.tensor import Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.reference import evaluate
from tests.support.random_graphs import ACTIVATIONS
from tests.support.random_networks import Network

_MOST_WORK = 300_000  # steps in one layer
_MOST_VALUES = 12_000


def image_network(seed, dtype, size):
    net = _Images(seed)
    kinds = net.usual_kinds() + net.rarer_kinds()
    while len(net.tensors) <= size:
        nodes, states = len(net.nodes), len(net.states)
        with suppress(InvalidNode, InvalidGraph):
            result = net.random.pick(*kinds)(net.source())
            if _is_telling(graph := net.graph([result]), seed) and in_type(graph, dtype):
                net.tensors.append(result)
                continue
        del net.nodes[nodes:], net.states[states:]
    return in_type(net.finished(), dtype)


def _is_telling(graph, seed):
    """It is small, and its output has not saturated, which would hide what went before."""
    if any(node.op.work(node) > _MOST_WORK or node.output.type.size > _MOST_VALUES for node in graph.nodes):
        return False
    first, second = (evaluate(graph, [each])[0] for each in seeded_inputs(graph, 2, seed)[0])
    return np.mean(first != second) > 0.15


class _Images(Network):
    def __init__(self, seed):
        super().__init__(seed)
        random = self.random
        size = random.between(1, 28), random.pick(1, random.between(2, 7), random.between(2, 18))
        self.tensors = [random.tensor((random.pick(1, 1, 1, 1, 2), *size, random.pick(1, 3, random.channels())))]

    def rarer_kinds(self):
        moving = [self.view, self.cut, self.join, self.stream, self.pad, self.transpose, self.channels, self.flatten]
        computing = [self.gate, self.shift, self.dense, self.softmax, self.transposed, self.product, self.extremum]
        rare = [*moving, *computing, self.resize, self.reduce, self.rescale, self.attention]
        return [self.random.pick(*rare) for _ in range(self.random.pick(3, 9, 20))]

    def window(self, data):
        if self.random.pick(False, True):
            return super().window(data)
        return self.random.geometry(size=data.shape[1:3], taps=self.random.pick(None, (3, 3), (1, 1)))[1:]

    def weighted(self, op, data, shape):
        style = self.random.pick(*["usual"] * 6, "tensor", "spread", "large", "ties", "dead")
        self.nodes.append(self.random.weighted(op, data.shape, shape, style=style, data=data))
        return self.nodes[-1].output

    def activation(self):
        return self.random.pick("none", *ACTIVATIONS)

    def convolution(self, data):
        taps, *geometry = self.window(data)
        groups = self.random.pick(*[1] * 12, 2, 3)
        groups = 1 if data.shape[3] % groups else groups
        channels = self.random.pick(self.random.channels(), 8, 16, 32, self.random.between(1, 70))
        op = ops.Conv2D(self.activation(), *geometry)
        return self.weighted(op, data, (channels * groups, *taps, data.shape[3] // groups))

    def depthwise(self, data):
        taps, *geometry = self.window(data)
        channels = data.shape[3] * self.random.pick(1, 1, 1, 1, 2, 3)
        return self.weighted(ops.DepthwiseConv2D(self.activation(), *geometry), data, (1, *taps, channels))

    def transposed(self, data):
        taps, stride = (tuple(self.random.between(1, most) for _ in range(2)) for most in (4, 2))
        padding = tuple(self.random.between(0, n - 1) for n in taps for _ in range(2))
        op = ops.TransposeConv2D(self.activation(), self.random.pick(stride, (2, 2)), padding)
        return self.weighted(op, data, (self.random.channels(), *taps, data.shape[3]))

    def pool(self, data):
        taps = self.random.pick(None, (2, 2), data.shape[1:3])
        _, taps, stride, _, padding = self.random.geometry(size=data.shape[1:3], taps=taps, dilation=(1, 1))
        kind = self.random.pick(ops.MaxPool2D, ops.AveragePool2D)
        return self.add(kind(taps, stride, padding, self.random.pick("none", self.activation())), data)

    def curve(self, data):
        op = self.random.pick(ops.LeakyRelu(0.5), ops.Relu(), ops.Relu6(), ops.Abs(), ops.HardSwish(), ops.Elu())
        return self.add(op, data)

    def rescale(self, data):
        return self.random.pick(
            lambda: self.add(ops.Tanh(), data, like=self.random.tensor((), 1 / 128, 0)),
            lambda: self.add(ops.Logistic(), data, like=self.random.tensor((), 1 / 256, -128)),
            lambda: self.add(self.random.pick(ops.Quantize(), ops.Relu()), data, like=self.random.tensor(())),
        )()

    def alike(self, data):
        return self.random.pick(*[tensor for tensor in self.tensors if tensor.shape == data.shape] or [data])

    def product(self, data):
        other = self.alike(data)
        op = self.random.pick(ops.Mul(self.activation()), ops.SquaredDifference())
        return self.add(op, data, other, like=self.random.tensor((), 90 * data.scale * other.scale))

    def extremum(self, data):
        return self.add(self.random.pick(ops.Maximum(), ops.Minimum()), data, self.pool(data))

    def reduce(self, data):
        axes = self.random.pick((1, 2), (1, 2), (1,), (2,), (3,))
        kind = self.random.pick(ops.Mean, ops.Mean, ops.ReduceMax, ops.Sum)
        scale = data.scale * self.random.pick(0.3, 1, 4)
        return self.add(kind(axes, keep_dims=True), data, like=self.random.pick(data, self.random.tensor((), scale)))

    def flatten(self, data):
        batch, height, width, depth = data.shape
        shapes = (1, 1, height * width * depth), (height * width, 1, depth), (width, height, depth)
        return self.dense(self.add(ops.Reshape((batch, *self.random.pick(*shapes))), data))

    def attention(self, data):
        like = self.random.tensor((), 100 * data.shape[3] ** 0.5 * data.scale**2)
        shares = self.softmax(self.add(ops.BatchMatmul(False, True), data, self.curve(data), like=like))
        return self.add(ops.BatchMatmul(False, False), shares, data, like=data)

    def pad(self, data):
        before, after = ((0, self.random.between(0, 2), self.random.between(0, 2), 0) for _ in range(2))
        padded = self.add(ops.Pad(before, after, self.random.pick(data.zero_point, data.zero_point, -128)), data)
        return self.random.pick(self.convolution, self.depthwise, self.pool, self.view)(padded)

    def transpose(self, data):
        order = self.random.pick((0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 3, 2))
        turned = self.random.pick(self.curve, self.view, self.residual)(self.add(ops.Transpose(order), data))
        return self.add(ops.Transpose(self.random.pick(order, tuple(np.argsort(order).tolist()))), turned)

    def gate(self, data):
        mean = self.add(ops.Mean((1, 2), keep_dims=True), data)
        weights = self.add(ops.Logistic(), mean, like=self.random.tensor((), 1 / 256, -128))
        return self.add(ops.Mul(), *[data, weights][:: self.random.pick(1, -1)], like=data)

    def shift(self, data):
        values = self.random.generator.integers(-128, 128, data.shape[self.random.between(1, 4) :]).astype(np.int8)
        constant = Tensor.constant("constant", values, self.random.tensor((), data.scale).quantization)
        return self.add(self.random.pick(ops.Add(), ops.Sub("relu")), data, constant)

    def resize(self, data):
        size = self.random.pick((2 * data.shape[1], 2 * data.shape[2]), (self.random.between(1, 12), 3))
        return self.add(self.random.pick(ops.ResizeNearestNeighbor, ops.ResizeBilinear)(size), data)

    def channels(self, data):
        start = self.random.between(0, data.shape[3] - 1)
        part = self.add(ops.Slice((0, 0, 0, start), (*data.shape[:3], data.shape[3] - start), (1,) * 4), data)
        return self.add(ops.Concatenation(3), part, data) if data.shape[3] < 20 else part

    def dense(self, data):
        return self.weighted(
            ops.FullyConnected("relu", keep_dims=True), data, (self.random.between(1, 12), data.shape[3])
        )

    def softmax(self, data):
        return self.add(ops.Softmax(1.0), data, like=self.random.tensor((), 1 / 256, -128))


def in_type(graph, dtype):
    """The same int8 network in float32, or in int16x8."""
    if dtype == "int8":
        return graph
    new = {}

    def real(tensor, values):
        scales = np.reshape(
            tensor.quantization.scales, [-1 if n == tensor.quantization.axis else 1 for n in range(values.ndim)]
        )
        return (values.astype(float) - tensor.zero_point) * scales

    def stored(tensor, values):
        steps = (values.astype(int) - tensor.zero_point) * 128
        return np.asarray(real(tensor, values) if dtype == "float32" else steps).astype(dtype)

    def activation(tensor):
        if tensor not in new:
            quantization = None if dtype == "float32" else Quantization.per_tensor(tensor.scale / 128, 0)
            data = stored(tensor, tensor.data) if tensor.is_constant else None
            new[tensor] = Tensor(tensor.name, TensorType(dtype, tensor.shape, quantization), data)
        return new[tensor]

    def converted(node):
        op, data = node.op, node.inputs[0]
        if isinstance(op, ops.Pad):
            op = replace(op, value=stored(data, np.array(op.value)).item())
        if isinstance(op, ops.Softmax | ops.Logistic | ops.Tanh) and dtype == "int16":
            new[node.output] = Tensor("share", TensorType(dtype, node.output.shape, Quantization.per_tensor(2**-15, 0)))
        if not isinstance(op, Weighted):
            return Node(op, tuple(map(activation, node.inputs)), (activation(node.output),), node.span)
        _, weights, bias = node.inputs
        biases = bias.values.astype(np.int64) * 128
        if dtype == "float32":
            biases = (bias.values * data.scale * np.array(weights.quantization.scales)).astype(dtype)
            weights = Tensor.constant(weights.name, real(weights, weights.values).astype(dtype))
        inputs = activation(data), weights, Tensor.constant(bias.name, biases)
        return Node(op, inputs, (activation(node.output),), node.span)

    ports = (tuple(Port(port.name, activation(port.tensor)) for port in side) for side in (graph.inputs, graph.outputs))
    states = (State(activation(s.before), activation(s.after), stored(s.before, s.initial)) for s in graph.states)
    result = Graph(*ports, tuple(map(converted, graph.nodes)), states=tuple(states))
    verify(result)
    return result
