"""What the recurrent and custom operators refuse, and the operators that a user supplies in C."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
import tflite
from flatbuffers import flexbuffers

import microkiln
from microkiln.cli.main import main
from microkiln.compiler.project.tflite.flatbuffer import FileOperator
from tests.support.environment import needs_host_gcc, needs_litert
from tests.support.manual import block_with
from tests.support.streaming_files import (
    ABSENT,
    FORMS,
    Layer,
    constant,
    file_of,
    random_layers,
    tensor,
)

pytestmark = needs_litert


def changed(form, inputs=None, **changes):
    """A layer of that form, with other inputs at these positions, and other fields or options. None drops an option."""
    (layer,) = random_layers(form, 1, seed=0)
    operator = replace(layer.operator, inputs=[(inputs or {}).get(*each) for each in enumerate(layer.operator.inputs)])
    if operator.options:
        return replace(layer, operator=replace(operator, fields=operator.fields | changes))
    options = flexbuffers.Loads(operator.custom_options) | changes
    stored = flexbuffers.Dumps({name: value for name, value in options.items() if value is not None})
    return replace(layer, operator=replace(operator, custom_options=bytes(stored)))


def refusal(layer, **options):
    with pytest.raises(microkiln.MicrokilnError) as caught:
        microkiln.load(file_of([layer]), **options)
    assert caught.value.code == "unsupported-operator"
    return caught.value.message


SOME = constant(np.ones(3, np.int16))


@pytest.mark.parametrize(
    ("form", "inputs", "changes", "reason"),
    [
        ("lstm-int8-int8", {10: SOME}, {}, "it has peephole connections;"),
        ("lstm-int8-int8", {16: SOME, 21: SOME}, {}, "it has a projection and layer normalisation;"),
        ("lstm-int8-int8", {1: ABSENT, 5: ABSENT, 12: ABSENT}, {}, "coupled (CIFG), which needs float32"),
        ("lstm-int8-int8", {3: SOME}, {}, "its gates differ in type or shape"),
        ("lstm-int8-int8", {19: SOME}, {}, "input 19, is not marked as a variable"),
        ("lstm-int8-int8", {}, {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}, "activation is RELU"),
        ("svdf-int8-int8", {}, {"Rank": 0}, "its rank is 0"),
        ("svdf-int8-int8", {}, {"Rank": 99}, "units of rank 99"),
        ("fourier-int16-forward", {}, {"fft_length": 2044}, "2044 is not an even number with no prime factor above 5"),
        ("fourier-int16-inverse", {}, {"fft_length": 2048}, "values, not 2050"),
        ("window", {}, {"shift": None}, "its option shift is missing"),
        ("window", {}, {"shift": float("nan")}, "its option shift is nan"),
        ("window", {}, {"shift": 32}, "its shift is 32, outside 0 to 31"),
        ("energy", {}, {"end_index": 99}, "its end_index is 99"),
        ("filter_bank", {1: SOME}, {}, "leaves its input or its weights"),
        ("pcan", {2: SOME}, {}, "its table has 3 gains, not 125"),
        ("framer", {}, {"frame_step": 0}, "its frame_step is 0"),
        ("stacker", {}, {"num_channels": 99}, "channels, not 99"),
        ("delay", {}, {"delay_length": 2**30}, "is too large"),
        ("circular_buffer", {}, {"cycles_max": 2}, "it lets only one run in 2 go on"),
        ("detection-float32-fast", {}, {"num_classes": 99}, "scores for 99 classes"),
        ("detection-float32-fast", {}, {"nms_iou_threshold": 0.0}, "its nms_iou_threshold 0 is outside"),
    ],
)
def test_refusals_name_their_cause(form, inputs, changes, reason):
    assert reason in refusal(changed(form, inputs, **changes))


def test_an_input_too_few_is_refused():
    (layer,) = random_layers("window", 1, seed=0)
    shortened = replace(layer.operator, inputs=layer.operator.inputs[:1])
    assert "it takes 2 inputs, not 1" in refusal(replace(layer, operator=shortened))


def test_damaged_options_are_refused_or_harmless():
    (layer,) = random_layers("spectral_subtraction", 1, seed=0)
    stored, reasons = layer.operator.custom_options, set()
    for index in range(len(stored) - 40, len(stored)):
        for damaged in (stored[:index], stored[:index] + b"\xff" + stored[index + 1 :]):
            try:
                microkiln.load(file_of([replace(layer, operator=replace(layer.operator, custom_options=damaged))]))
            except microkiln.MicrokilnError as error:
                reasons.add(error.message)
    assert any("its options are not a FlexBuffers map" in reason for reason in reasons)


def test_every_form_survives_the_text_form():
    text = str(microkiln.load(file_of([layer for form in FORMS for layer in random_layers(form, 1, seed=3)])))
    assert str(microkiln.parse_graph(text)) == text


def user_layer(name, inputs, outputs, options=None):
    operator = FileOperator(name, inputs, outputs, custom_options=options)
    return Layer(operator, {each: None for each in inputs if not each.is_constant and each is not ABSENT})


def test_an_unknown_operator_is_refused_by_name():
    message = refusal(user_layer("Blend", [tensor("int8", [2])], [tensor("int8", [2])]))
    assert "operator 0 (CUSTOM:Blend)" in message
    assert "--custom-operators" in message


USER_SOURCE = r"""
#include <stdio.h>
#include "net.h"

int microkiln_custom_Blend(const microkiln_tensor_in *inputs, int input_count,
    const microkiln_tensor_out *outputs, int output_count, const uint8_t *options, size_t option_bytes)
{
    for (int n = 0; n < input_count; n++) {
        const microkiln_tensor_info *info = inputs[n].info;
        printf("%s %d %zu %g %d:", info->type == MICROKILN_TENSOR_INT8 ? "int8" : info->type ? "other" : "absent",
            info->rank, info->size, (double)info->scale, (int)info->zero_point);
        for (int axis = 0; axis < info->rank; axis++)
            printf(" %d", (int)info->shape[axis]);
        printf("\n");
    }
    const int8_t *data = inputs[0].data;
    const int16_t *factors = inputs[2].data;
    if (data[0] < 0)
        return -42;
    for (size_t i = 0; i < outputs[0].info->size; i++)
        ((int32_t *)outputs[0].data)[i] = data[i] * factors[i % 3] + options[i % option_bytes];
    *(float *)outputs[output_count - 1].data = 0.5f;
    return MICROKILN_OK;
}

int AWKWARD(const microkiln_tensor_in *inputs, int input_count,
    const microkiln_tensor_out *outputs, int output_count, const uint8_t *options, size_t option_bytes)
{
    *(uint8_t *)outputs[0].data = !inputs && !input_count && output_count == 1 && !options && !option_bytes;
    return MICROKILN_OK;
}

int main(void)
{
    static net_arena arena;
    int8_t *data = net_input(&arena, 0);
    for (int i = 0; i < 6; i++)
        data[i] = (int8_t)i;
    printf("status %d:", net_run(&arena, NULL));
    for (int i = 0; i < 6; i++)
        printf(" %d", (int)((const int32_t *)net_output(&arena, 0))[i]);
    printf(" %g %d\n", (double)*(const float *)net_output(&arena, 1), *(const uint8_t *)net_output(&arena, 2));
    data[0] = -1;
    printf("status %d\n", net_run(&arena, NULL));
    return 0;
}
"""


@needs_host_gcc
def test_a_function_of_the_users_is_called(tmp_path):
    inputs = [tensor("int8", [2, 3], 0.25, -3), ABSENT, constant(np.array([1, 10, 100], np.int16))]
    blend = user_layer("Blend", inputs, [tensor("int32", [6]), tensor("float32", [])], b"\x01\x00")
    awkward = user_layer('../a "b" */\n#error ??/', [], [tensor("bool", [1])])
    graph = microkiln.load(file_of([blend, awkward]), custom_operators=True)
    assert not graph.has_reference
    assert str(microkiln.parse_graph(str(graph))) == str(graph)
    microkiln.compile(graph, board="host", name="net", project="sources").write(tmp_path)
    (tmp_path / "user.c").write_text(USER_SOURCE.replace("AWKWARD", graph.nodes[1].op.symbol))
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wmissing-prototypes", "-Werror", "-O2"]
    subprocess.run(["gcc", *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "main"], check=True)
    printed = subprocess.run([tmp_path / "main"], check=True, capture_output=True, text=True).stdout
    described = "int8 2 6 0.25 -3: 2 3\nabsent 0 0 0 0:\nother 1 3 0 0: 3\n"
    assert printed == f"{described}status 0: 1 10 201 3 41 500 0.5 1\n{described}status -42\n"


def test_the_manuals_function_runs_in_firmware(tmp_path, capsys):
    content = file_of([user_layer("Negate", [tensor("float32", [4])], [tensor("float32", [4])])])
    microkiln.compile(content, board="mps2-an386", custom_operators=True).write(tmp_path)
    assert main(["build", str(tmp_path)]) == 2
    assert "microkiln_custom_Negate" in capsys.readouterr().err
    (tmp_path / "app").mkdir(exist_ok=True)
    (tmp_path / "app" / "negate.c").write_text(block_with("int microkiln_custom_Negate"))
    assert main(["build", str(tmp_path)]) == 0
    assert main(["run", str(tmp_path / "build" / "firmware.elf"), "--board", "mps2-an386"]) == 0
    assert "NOT COMPARED: it ran" in capsys.readouterr().out
