"""Damaged files. A model must be refused, or compile to code that stays in its arena."""

import re

import numpy as np

import microkiln
from microkiln.boards import find_board
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.numerics.tolerance import arithmetic_of
from microkiln.compiler.passes.dead_nodes import remove_dead_nodes
from microkiln.compiler.pipeline import compile_graph
from microkiln.compiler.reference import trace
from microkiln.errors import CheckFailed, Refusal
from tests.support.soak import under_sanitizers

WORDS = np.array([0, 1, 2, 3, 5, 8, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 2, 0x7F800000, 0x7FC00000], "<u4")
SMALL = 10**6  # steps of work, up to which a model is also run
RUNS = []  # the models that have passed the sanitizers
INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, 16, 33, 127, 255, 256, 1000, 2**15, 2**16, 2**24, 2**30, 2**31 - 1]
INTEGERS += [-1, -1, -2, -5, -128, -129, -(2**15), -(2**31), 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0**-8, 1e-45, 1e-30, 1e-10, 1e-5, 300.0, 1e5, 1e10, 1e30, 3e38, np.inf, np.nan]
VALUES = [
    *("0", "1", "-1", "3", "4096", "4294967296", "9" * 30, "9" * 5000, "0x" + "f" * 5000, "0.5", "1e-320", "1e308"),
    *("nan", "inf", "true", "false", "null", "[]", "{}", "[[]]", "[{}]", '[""]', "[1, 1]", "[" * 3000, "2020-01-01"),
    *(
        '""',
        '"."',
        '"/"',
        '"\\u0000"',
        '"\\u0000.toml"',
        '"\\ud800"',
        '"0K"',
        '"9999999G"',
        f'"{"9" * 5000}K"',
        '"host"',
    ),
    *(f'"{"x" * 5000}.toml"', '"\u00b2K"', '"[*"', '"dedicated-sram"', "(-1,)", "()", "'<U999999999'", "'O'", "True"),
]
_VALUE = re.compile(rb"""\[[^][{}\n]*]|\{[^{}\n]*}|\([^()]*\)|"[^"\n]*"|'[^'\n]*'|\b\d[\w.]*|False""")


def awkward(random, number):
    """Another of its type: one near it, or one at some edge."""
    if isinstance(number, bool):
        return not number
    if isinstance(number, float):
        return random.choice([random.choice(FLOATS), number * 2.0 ** random.randint(-24, 24), -number])
    return random.choice([random.choice(INTEGERS), random.choice(INTEGERS), number + 1, number - 1, 2 * number])


def rearrange(random, items):
    """One is lost, comes twice, or changes places with another."""
    at, other = random.randrange(len(items)), random.randrange(len(items))
    if (way := random.randrange(3)) == 0:
        del items[at]
    elif way == 1:
        items.insert(other, items[at])
    else:
        items[at], items[other] = items[other], items[at]


def mutated(content, seed):
    """A few bytes or words are changed, mostly among the small numbers that are sizes, indices and offsets."""
    generator, data = np.random.default_rng(seed), np.frombuffer(content, np.uint8).copy()
    words = data[: len(data) // 4 * 4].view("<u4")
    small = np.flatnonzero(words < 4096)
    for _ in range(generator.choice([1, 1, 2, 4])):
        at = generator.choice(small) if len(small) and generator.random() < 0.7 else generator.integers(len(words))
        if (kind := generator.integers(3)) == 0:
            data[4 * at + generator.integers(4)] = generator.integers(256)
        else:
            words[at] = generator.choice(WORDS) if kind == 1 else (int(words[at]) + generator.choice([-1, 1])) % 2**32
    return data.tobytes()


def reworded(content, seed):
    """For text: a value gives way to an awkward one or to another of the file's, or a line is lost."""
    generator, values = np.random.default_rng(seed), list(_VALUE.finditer(content))
    if not values or generator.random() < 0.1:
        lines = content.split(b"\n")
        del lines[generator.integers(len(lines))]
        return b"\n".join(lines)
    old, other = (values[index] for index in generator.integers(len(values), size=2))
    new = other[0] if generator.random() < 0.2 else VALUES[generator.integers(len(VALUES))].encode()
    return content[: old.start()] + new + content[old.end() :]


def survives(content, board="host", run=False):
    """Whether it compiled. With `run`, its C must pass the sanitizers and agree with the reference."""
    try:
        graph = microkiln.load(content)
        work = sum(node.op.work(node) for node in graph.nodes)
        is_small = work + sum(port.tensor.type.size for port in (*graph.inputs, *graph.outputs)) < SMALL
        # The self-test of a whole project needs the reference to run.
        microkiln.compile(graph, board, project="make" if is_small else "sources")
    except Refusal:
        return False
    if run and is_small and graph.inputs and graph.has_reference:
        _assert_right(graph)
    return True


def _assert_right(graph):
    inputs = seeded_inputs(graph, 1, 0)
    try:
        outputs = under_sanitizers(compile_graph(graph, find_board("host")), inputs)
    except CheckFailed as error:
        if "MICROKILN_E_DATA" in str(error):
            return
        raise
    RUNS.append(graph.file_hash)
    values = trace(remove_dead_nodes(graph), [each[0] for each in inputs])
    if not all(np.isfinite(each).all() for each in values.values()):  # then the order of a sum decides
        return
    floats = (abs(each).max(initial=0) for each in values.values() if each.dtype.kind == "f")
    tolerance = 0 if arithmetic_of(graph, is_foreign=False) == "integer" else max(1e-7, 1e-4 * max(floats))
    for port, found in zip(graph.outputs, outputs, strict=True):
        wanted = values.get(port.tensor, port.tensor.data)
        np.testing.assert_allclose(found[0], wanted, rtol=0, atol=tolerance, err_msg=port.name)
