"""Small .tflite files with several subgraphs, and with tensors that are stored in unusual ways."""

import flatbuffers
import numpy as np
import tflite

from microkiln.compiler.ir.graph import Port
from microkiln.compiler.ir.tensor import Quantization, Tensor, TensorType
from microkiln.compiler.project.tflite.flatbuffer import FileOperator, serialize


def unsupported_file():
    x, square, negated = (Tensor("t", TensorType("float32", shape)) for shape in ((2,), (2, 2), (2, 2)))
    found = Tensor("found", TensorType("int64", (4, 2)))
    operators = [("MATRIX_DIAG", [x], [square]), ("NEG", [square], [negated]), ("WHERE", [negated], [found])]
    return serialize([Port("x", x)], [Port("y", found)], [FileOperator(*each) for each in operators])


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Model:
    """Built with LiteRT's classes for the schema, and not with our own writer."""

    def __init__(self):
        from ai_edge_litert import schema_py_generated as schema

        self.schema, self.model = schema, schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.subgraphs, self.model.operatorCodes = [], []

    def subgraph(self):
        return Subgraph(self)

    def content(self):
        return packed(self.model)


class Subgraph:
    def __init__(self, owner):
        self.schema, self.model, self.index = owner.schema, owner.model, len(owner.model.subgraphs)
        self.table = self.schema.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs, self.table.outputs = [], [], [], []
        self.model.subgraphs.append(self.table)

    def tensor(self, dtype, shape=(), data=None, quantization: Quantization | None = None):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape = f"t{self.index}_{len(self.table.tensors)}", list(shape)
        tensor.type = getattr(tflite.TensorType, dtype.upper())
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        if quantization:
            tensor.quantization = self.schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = quantization.scales, quantization.zero_points
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def constant(self, values, dtype, quantization=None):
        array = np.array(values, dtype)
        return self.tensor(dtype, array.shape, array.tobytes(), quantization)

    def input(self, *type_, **more):
        self.table.inputs.append(self.tensor(*type_, **more))
        return self.table.inputs[-1]

    def outputs(self, *tensors):
        self.table.outputs = list(tensors)

    def add(self, name, inputs, *types, options=None, **fields):
        """An operator with an output of each type. It gives the output, or a list of them."""
        code, operator = self.schema.OperatorCodeT(), self.schema.OperatorT()
        code.builtinCode = getattr(tflite.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs, operator.outputs = list(inputs), [self.tensor(*type_) for type_ in types]
        if options:
            operator.builtinOptionsType = getattr(tflite.BuiltinOptions, options)
            operator.builtinOptions = getattr(self.schema, f"{options}T")()
            vars(operator.builtinOptions).update(fields)
        self.table.operators.append(operator)
        return operator.outputs[0] if len(types) == 1 else operator.outputs

    def handle(self, name):
        return self.add("VAR_HANDLE", [], ("resource",), options="VarHandleOptions", container="", sharedName=name)
