"""ONNX operators at the edges where a plain formula, or a tensor held in another type, goes wrong."""

import math

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends import load
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.onnx_models import model_of, onnx, runtime_outputs

SIZES = np.float32([1e-30, 1e-10, 1e-7, 1e-4, 0.01, 0.3, 1, 2.5, 4, 7, 9, 17, 30, 80, 1e4, 3e38])
POINTS = np.concatenate([-SIZES, [0], SIZES], dtype=np.float32)


def model(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> model {text}')


def both(given, *inputs):
    """The first output by the reference, and by the generated code."""
    graph = load(given.SerializeToString())
    return evaluate(graph, inputs)[0], microkiln.run(graph, "host", [each[None] for each in inputs]).outputs[0][0]


@pytest.mark.parametrize(
    ("call", "exact"),
    [
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
        ("Elu<alpha = 2.0>", lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
        ("Selu<gamma = 0.5>", lambda x: np.where(x < 0, 1.6732632 * np.expm1(x), x) / 2),
        ("Celu<alpha = 0.25>", lambda x: np.where(x < 0, np.expm1(4 * x) / 4, x)),
        ("Softsign", lambda x: x / (1 + abs(x))),
        ("Erf", np.vectorize(math.erf)),
        ("Erfc", np.vectorize(math.erfc)),
    ],
)
def test_a_curve_keeps_small_results_and_does_not_overflow(call, exact):
    with np.errstate(over="ignore"):
        expected = exact(POINTS.astype(np.float64))
    for found in both(model(f"(float[33] x) => (float[33] y) {{ y = {call}(x) }}"), POINTS):
        np.testing.assert_allclose(found, expected, rtol=2e-5 if call == "Erfc" else 1e-6, atol=1e-40)


def test_log_sum_exp_of_large_and_infinite_values():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000], [-1000, -np.inf]])
    text = "(float[4,2] x) => (float[4] y) { y = ReduceLogSumExp<axes = [1], keepdims = 0>(x) }"
    for found in both(model(text, 17), x):
        np.testing.assert_allclose(found, np.logaddexp(x[:, 0], x[:, 1]), rtol=1e-6)


@pytest.mark.parametrize("exponent", [0.5, 1 / 3, 0.25, 1.5, 3, 0, -1, -0.5])
@pytest.mark.parametrize("is_constant", [True, False])
def test_an_integer_to_the_power_of_a_float(exponent, is_constant):
    x = np.int32([1, 2, 8, 9, 15, 16, 26, 27, 81, 125, 255, 256, 1000, 1289])
    if is_constant:
        x = np.append(x, np.int32([4097**2 - 1, 46340**2 - 1, 46340**2] if exponent == 0.5 else []))
        given, inputs = (
            model(f"(int32[{x.size}] x) => (int32[N] y) <float e = {{{exponent}}}> {{ y = Pow(x, e) }}"),
            [x],
        )
    else:
        given, inputs = (
            model("(int32[14] x, float[1] e) => (int32[14] y) { y = Pow(x, e) }"),
            [x, np.float32([exponent])],
        )
    for found in both(given, *inputs):
        np.testing.assert_array_equal(found, runtime_outputs(given, inputs)[0], strict=True)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"])
def test_a_nearest_resize_takes_the_pixels_of_onnxruntime(mode, rounding):
    call = f'Resize<coordinate_transformation_mode = "{mode}", nearest_mode = "{rounding}">'
    for before in (2, 6, 14, 26):
        steps = ";".join(f"y{after} = {call}(x, , , <1,1,1,{after}>)" for after in range(1, 48))
        given, x = model_of(f"x[1,1,1,{before}]: {steps}", 19), np.arange(before, dtype=np.float32).reshape(1, 1, 1, -1)
        found = evaluate(load(given.SerializeToString()), [x])
        np.testing.assert_array_equal(np.concatenate(found, 3), np.concatenate(runtime_outputs(given, [x]), 3))


def test_a_batch_normalisation_with_a_scale_for_each_value():
    given = model_of("x[2,3,4] S[3,4] B[3,4] M[3,4] V[3,4]: y = BatchNormalization<spatial = 0>(x, S, B, M, V)", 8)
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    np.testing.assert_allclose(both(given, x)[1], runtime_outputs(given, [x])[0], atol=1e-5, strict=True)


def after_uint16(output, steps):
    head = f"(float[2,3] x) => ({output} y) <float s = {{0.001}}, uint16 z = {{7}}>"
    return model(f"{head} {{ q = QuantizeLinear(x, s, z)\n {steps} }}")


@pytest.mark.parametrize(
    ("output", "steps"),
    [
        ("float[2,3]", "y = Cast<to = 1>(q)"),
        ("bool[2,3]", "y = Cast<to = 9>(q)"),
        ("int16[2,3]", "y = Cast<to = 5>(q)"),
        ("int64[3,2]", "t = Transpose(q)\n y = Cast<to = 7>(t)"),
        ("float[2,3]", "y = DequantizeLinear(q, s)"),
        ("float[3,2]", "t = Transpose(q)\n y = DequantizeLinear(t, s, z)"),
    ],
)
def test_uint16_values_are_seen_as_they_are(output, steps):
    given, x = after_uint16(output, steps), np.float32([[-1, 0, 0.1], [20, 40, 70]])
    for found in both(given, x):
        np.testing.assert_allclose(found, runtime_outputs(given, [x])[0], rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("output", "steps", "message"),
    [
        ("uint16[2,3]", "y = Identity(q)", "its output 'y' is uint16, which is not supported"),
        ("float[2,3]", "t = Add(q, q)\n y = DequantizeLinear(t, s, z)", "it computes with uint16 values"),
    ],
)
def test_other_uses_of_uint16_values_are_refused(output, steps, message):
    with pytest.raises(Refusal, match=message):
        load(after_uint16(output, steps).SerializeToString())
