"""Bad bytes give a MicrokilnError, and never any other exception."""

import struct
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import microkiln
from microkiln import Node, Tensor, ops
from microkiln.boards.ethos_u.commands import Command, Opcode, encode_payload, encode_stream
from microkiln.boards.ethos_u.operations import Kind
from microkiln.errors import CheckFailed, MicrokilnError, Refusal
from microkiln.simulator.ethos_u import (
    BufferBus,
    check,
    disassemble,
    estimate,
    execute,
    load_payload,
    load_stream,
    model_regions,
    parse_payload,
    require_inside,
)
from tests.support import vela
from tests.support.environment import needs_vela
from tests.support.npu_graphs import adder
from tests.support.npu_streams import STOP, U55, elementwise, forcing

STREAM = encode_stream([*elementwise(Kind.ADD, (1, 2, 8)), STOP])
PAYLOAD = encode_payload(U55, STREAM)


def patched(offset, word):
    return PAYLOAD[:offset] + struct.pack("<I", word) + PAYLOAD[offset + 4 :]


def stream_of(*commands):
    return encode_payload(U55, encode_stream([*commands, STOP]))


def test_every_truncation_is_an_error():
    for size in range(len(PAYLOAD)):
        with pytest.raises(MicrokilnError, match="corrupt Ethos-U payload"):
            load_payload(PAYLOAD[:size])
    for size in range(len(STREAM)):
        with pytest.raises(MicrokilnError, match="corrupt command stream"):
            load_stream(U55, STREAM[:size])


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"COP2" + PAYLOAD[4:], "does not cover the COP2 payload format"),
        (patched(16, 9), "unknown tag 9 at byte 16"),
        (PAYLOAD[:4] + PAYLOAD[16:], "no configuration comes before"),
        (patched(8, 0x1809), "ethos-u55-512 is not supported"),
        (patched(8, 0x1817), "a later stream version"),
        (patched(12, 0x10106001), "for architecture 1.1"),
        (PAYLOAD + PAYLOAD[4:], "goes on after its first command stream"),
        (patched(32, 0x3FF), "at 0x0000: corrupt command stream: unknown opcode 0x03ff"),
        (stream_of(Command(Opcode.POOL, 7)), "POOL has no mode 7"),
        (stream_of(Command(Opcode.CONV)), "needs OFM_HEIGHT_M1, which was never set"),
        (stream_of(*elementwise(Kind.ABS, (1, 1, 1), IFM_PRECISION=0xD)), "IFM_PRECISION 0xd names no type"),
        (stream_of(*elementwise(Kind.ABS, (1, 1, 1), PARALLEL_MODE=1)), "asks for 2 cores"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_messages(payload, message):
    with pytest.raises(MicrokilnError, match=message):
        load_payload(payload)


def compiled(name):
    from tests.support import npu_models

    model, inputs = npu_models.build(name)
    return vela.only_segment(vela.run_vela(model, optimise="Size")), inputs


@needs_vela
@pytest.mark.parametrize(
    ("registers", "message"),
    [
        ({"WEIGHT_LENGTH": 64}, "corrupt weights: the stream of 64 bytes ends inside a slice"),
        ({"WEIGHT_LENGTH": 0}, "corrupt weights: the stream holds 0 weights"),
        ({"SCALE_LENGTH": 16}, "corrupt weights: 16 bytes of scales are too few"),
        ({"OFM_DEPTH_M1": 7}, "corrupt weights: the stream holds more weights"),
        ({"IFM_DEPTH_M1": 1}, "corrupt weights: a weight in the padding is not zero"),
    ],
)
def test_weights_that_do_not_suit_the_operation(registers, message):
    segment, inputs = compiled("conv_part_kernel")
    with pytest.raises(MicrokilnError, match=f"NPU command at 0x.*{message}"):
        forcing(segment, **registers).run(inputs)


@needs_vela
@pytest.mark.parametrize(
    "name", ["two_tables", "softmax_peaked", "average_pool_padded", "transpose_conv", "sub_swapped"]
)
def test_flipped_bits(name):
    """The arithmetic runs even after a finding, as it does in the device."""
    good, inputs = compiled(name)
    random, outcomes = np.random.default_rng(0), Counter()
    for _ in range(150):
        payload, constants = bytearray(good.payload), bytearray(good.constants)
        for data in filter(None, (payload, payload, constants)):
            data[random.integers(len(data))] ^= 1 << random.integers(8)
        segment = replace(good, payload=bytes(payload))
        try:
            program, regions = segment.program, segment.regions
            list(disassemble(program.config, segment.payload[32:]))
            check(program, regions)
            estimate(program)
            buffers = constants, good.arena(inputs), bytearray(good.fast_bytes)
            execute(program, regions, BufferBus({regions[number].base: data for number, data in enumerate(buffers)}))
            outcomes["ran"] += 1
        except MicrokilnError as error:
            outcomes[error.code] += 1
    assert outcomes.keys() >= {"ran", "npu-stream", "bus-fault"}


@pytest.mark.parametrize("registers", [{}, {"ACTIVATION": 3}, {"OFM_HEIGHT_M1": 65535, "OFM_WIDTH_M1": 65535}])
def test_a_stream_is_kept_inside_even_where_it_cannot_be_run(registers):
    def payload(**more):
        return parse_payload(stream_of(*elementwise(Kind.ADD, (1, 2, 8), **registers, **more)))

    require_inside(payload(), model_regions(0, 2**24))
    with pytest.raises(CheckFailed, match=r"its output spans bytes 0 to .* of region 2, which has 15"):
        require_inside(payload(OFM_REGION=2, OFM_BASE0=0), model_regions(0, 2**24, 15))


def test_a_few_bytes_cannot_ask_for_days_of_work():
    *registers, start = elementwise(Kind.ABS, (4096, 4096, 1))
    with pytest.raises(Refusal, match="more work than the limit of 1,073,741,824"):
        load_payload(stream_of(*registers, *[start] * 100))


def test_what_constants_give_a_stream_is_still_put_into_its_scratch():
    graph = adder()
    (stream,), computed = graph.nodes, graph.inputs[0].tensor
    stored = Tensor("stored", computed.type, np.full(computed.shape, 5, np.int8))
    graph = replace(
        graph,
        inputs=graph.inputs[1:],
        nodes=(Node(ops.Slice.of([*map(range, computed.shape)]), (stored,), (computed,)), stream),
    )
    result = microkiln.run(graph, "corstone-300", [np.ones(computed.shape, np.int8)])
    assert (result.outputs[0] == 6).all()
