"""Small ONNX models from text, and onnxruntime's answers for them."""

import re

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def model_of(text, opset=18, seed=0):
    """`x[1,3] W[3,2]: y = MatMul(x, W)`. Capitals are random weights, P and V positive ones, and `<1,2>` a constant.

    The outputs are those that nothing reads.
    """
    generator, (head, body) = np.random.default_rng(seed), text.split(":", 1)
    inputs, constants = [], {}
    for name, sizes in re.findall(r"(\w+)\[(.*?)\]", head):
        if name[0].isupper():
            shape = [int(size) for size in re.findall(r"\d+", sizes)]
            values = generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
            constants[name] = np.float32(np.abs(values) + 0.5 if name[0] in "PV" else values)
        else:
            inputs.append(f"float[{sizes}] {name}")

    def constant(found):
        values = np.array([float(each) for each in found[1].split(",") if each])
        values = values.astype(np.float32 if "." in found[1] else np.int64)
        constants[name := f"c{len(constants)}"] = values if "," in found[1] else values[0]
        return name

    body = re.sub(r"(?<=[( ])<([-\d.,e]+)>", constant, body).replace(";", "\n")
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} model ({', '.join(inputs)}) => () {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    read = {name for node in model.graph.node for name in node.input}
    names = [name for node in model.graph.node for name in node.output if name and name not in read]
    known = {entry.name: entry for entry in onnx.shape_inference.infer_shapes(model).graph.value_info}
    model.graph.output.extend(known.get(name, onnx.ValueInfoProto(name=name)) for name in names)
    return model


def runtime_outputs(model, inputs):
    """For one sample. Unoptimised, a QDQ model is computed in floats, as the standard defines it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {port.name: values for port, values in zip(session.get_inputs(), inputs, strict=True)})


def quantized(model, samples, folder, form="QDQ", activations="QInt8", weights="QInt8", **options):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = ({port.name: values for port, values in zip(model.graph.input, each, strict=True)} for each in samples)

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(model, folder / "float.onnx")
    kinds = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    quantization.quantize_static(
        folder / "float.onnx", folder / "int.onnx", Samples(), quantization.QuantFormat[form], **kinds, **options
    )
    return onnx.load(folder / "int.onnx")


def dynamic(text, folder, weights="QInt8", **options):
    from onnxruntime import quantization

    onnx.save(model_of(text), folder / "float.onnx")
    kind = quantization.QuantType[weights]
    # With 8 bits of signed weights, which an LSTM always gets, onnxruntime saturates on an x86 without VNNI.
    options["reduce_range"] = weights == "QInt8" or "LSTM" in text
    quantization.quantize_dynamic(folder / "float.onnx", folder / "int.onnx", weight_type=kind, **options)
    return onnx.load(folder / "int.onnx")


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18, "mine" : 1]> model {text}')
