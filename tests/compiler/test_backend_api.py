"""Merging, a backend's passes and calls, spans and the offload list."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import microkiln
from microkiln import Backend, CompileEngine, Function, Kernel, Node, Option, Pattern, RowWalk, is_op, ops, parse_graph
from microkiln.boards import find_board
from microkiln.cli.main import main
from microkiln.compiler.backends import backends_for
from microkiln.compiler.backends.portable import PortableC
from microkiln.compiler.backends.target import parse_target
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.lowering.partition import partition
from microkiln.compiler.pipeline import compile_graph
from microkiln.errors import CheckFailed, InternalError, Refusal
from microkiln.workflows.conformance.graphs import Sketch
from tests.support.checks import assert_matches_reference
from tests.support.control_graphs import repeated_in_a_branch, samples_for
from tests.support.environment import EXAMPLE
from tests.support.random_graphs import Random, branching_graph, graph_of

HOST = find_board("host")
Q = "int8[1,4] q(1.0, 0)"
DIAMOND = parse_graph(f"""
    input %x: {Q}
    const %k: {Q} = [1, 2, 3, 4]
    %a: {Q} = ADD(%x, %x) @0:ADD
    %s: int8[1,4] q(0.00390625, -128) = SOFTMAX(%a) @1:SOFTMAX
    %b: {Q} = ADD(%a, %x) @2:ADD
    %f: {Q} = ADD(%k, %k) @3:ADD
    %c: {Q} = ADD(%s, %b) @4:ADD
    %d: {Q} = ADD(%c, %f) {{"activation": "relu"}} @5:ADD
    %dead: {Q} = ADD(%d, %d) @6:ADD
    output %d
""")


class Chain(Backend):
    """Runs a whole region as portable kernels, one after another, with the inner tensors in scratch."""

    name = "chain"
    merges = True
    longest = Option(1000, "The most values of an ADD.")
    label = Option("", "Goes into a comment.")
    use_tuner = Option(False, "Does nothing.")

    def patterns(self):
        def check(match):
            return (size := match.root.output.type.size) <= self.longest or f"{size} is above {self.longest}"

        return [
            ("add", is_op("ADD").has_dtype(np.int8), {}, check),
            Pattern("dense", is_op("FULLY_CONNECTED").has_dtype("int8")),
        ]

    def lower(self, region, board):
        read = [
            tensor
            for tensor in region.inputs
            if not tensor.is_constant or any(n.op.name == "ADD" and tensor in n.inputs for n in region.nodes)
        ]
        places = {tensor: f"in{n}.base" for n, tensor in enumerate(read)}
        places |= {tensor: f"out{n}.base" for n, tensor in enumerate(region.outputs)}
        constants, callees, calls, scratch = {}, [], [], 8
        for node in region.nodes:
            alone = Region((node,), node.outputs)
            kernel = PortableC().lower(alone, board)
            if node.output not in places:
                places[node.output], scratch = f"scratch + {scratch}", scratch + node.output.type.nbytes
            arguments = [f"(input_rows){{{places[alone.inputs[w.input]]}, {w.rows}}}" for w in kernel.inputs]
            arguments.append(f"(output_rows){{{places[node.output]}, {kernel.rows}}}")
            for values in kernel.constants.values():
                arguments.append(f"k{len(constants)}")
                constants[arguments[-1]] = values
            callees.append(kernel.entry)
            calls.append(f"{kernel.entry}({', '.join(arguments)}, 0, {kernel.rows});")
        parameters = [f"input_rows in{n}" for n in range(len(read))]
        parameters += [f"output_rows out{n}" for n in range(len(region.outputs))]
        parameters += [f"const void *{name}" for name in constants]
        source = f"""/* {self.label} */ static void @self@({", ".join(parameters)}, int8_t *scratch, int first, int end)
            {{ (void)scratch, (void)first, (void)end; {" ".join(calls)} }}\n"""
        walks = tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in read)
        return Kernel(Function("chain", source, callees=tuple(callees)), walks, 1, constants, scratch)


@microkiln.rewrite(is_op("ADD").has_attr({"activation": "relu"}))
def split_activation(match):
    """One source operator becomes two nodes."""
    node = match.root
    total = replace(node.output, name="total")
    zero = replace(node.output, name="zero", data=np.zeros(node.output.shape, np.int8))
    return [Node(ops.Add(), node.inputs, (total,)), Node(ops.Add("relu6"), (total, zero), node.outputs)]


class Hooked(Chain):
    name = "hooked"
    merges = False
    setup, teardown = "hooked_open", "hooked_close"
    early = Option(True, "Split before partitioning, and not after.")

    def passes_before_partition(self):
        return [split_activation] if self.early else []

    def passes_after_partition(self):
        return [] if self.early else [split_activation]

    def kernel_passes(self):
        return [
            lambda kernel, n=n: replace(kernel, entry=replace(kernel.entry, stem=kernel.entry.stem + n)) for n in "12"
        ]

    def sources(self, board):
        return {
            "hooked.h": "int hooked_open(void);\nvoid hooked_close(void);\n",
            "hooked.c": """#include "hooked.h"
                static int is_open;
                int hooked_open(void) { return is_open++ ? -2 : 0; }
                void hooked_close(void) { is_open--; }
            """
            + "\n",
        }


class Vandal(Chain):
    name = "vandal"

    def passes_after_partition(self):
        return [microkiln.graph_pass()(lambda graph: replace(graph, outputs=graph.inputs))]


for backend in (Chain(), Hooked(), Vandal()):
    microkiln.register_backend(backend)


def placement(graph, target, **options):
    return [
        (layer["target"], layer["source_ops"]) for layer in microkiln.run(graph, HOST, target=target, **options).layers
    ]


def test_neighbours_merge_but_never_into_a_cycle():
    program = assert_matches_reference(DIAMOND, "mps2-an386", target="chain")
    assert [(layer.target, layer.source_ops, len(layer.outputs)) for layer in program.layers] == [
        ("chain", [0, 2], 2),
        ("c", [1], 1),
        ("chain", [3, 4, 5], 1),
    ]
    assert program.layers[0].region.pattern == "chain.add+chain.add"


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_merge_and_stay_right(seed):
    program = assert_matches_reference(branching_graph(seed), "host", target="chain --longest=20")
    assert max(len(layer.region.nodes) for layer in program.layers) > 1
    for one, other in pairwise(program.layers):
        assert not (one.target == other.target == "chain" and set(one.outputs) & set(other.operands))


def test_the_kit_chains_the_matches_of_a_merging_backend():
    assert microkiln.check_backend("chain", "host", cases=8) == {"chain.add": 8, "chain.dense": 8}


def test_the_kit_draws_graphs_for_a_pattern_of_several_operators():
    data = microkiln.wildcard()
    convolution = is_op("CONV_2D")(data, microkiln.is_constant(), microkiln.is_constant())
    pattern, matched = Pattern("residual", is_op("MAX_POOL_2D")(is_op("ADD")(convolution, data))), 0
    for seed in range(150):
        sketch = Sketch(Random(seed))
        try:
            graph = graph_of(sketch.nodes, [sketch.draw(pattern.pattern)])
        except InvalidNode:
            continue
        matched += isinstance(pattern.match(graph.nodes[-1], graph), microkiln.Match)
    assert matched >= 3


def test_checks_see_this_compilations_options():
    assert "chain" not in dict(placement(DIAMOND, "chain --longest=3"))
    assert "chain" in dict(placement(DIAMOND, "chain"))


def test_a_pattern_registered_later_outranks_the_backends_own():
    class Late(Chain):
        name = "late"

    microkiln.register_backend(Late())
    microkiln.register_patterns([("late.relu", is_op("ADD").has_attr({"activation": "relu"}))])
    regions = partition(DIAMOND, backends_for(HOST, "late"))
    assert "late.add+late.relu+late.add" in regions[-1].pattern


@pytest.mark.parametrize(
    ("target", "values"),
    [
        ("chain", {}),
        ("chain --use-tuner=true --longest=0x10", {"use-tuner": True, "longest": 16}),
        (" chain --use_tuner --longest -3 , c", {"use-tuner": True, "longest": -3}),
        ("chain --label='a, b' --use-tuner=0,c", {"label": "a, b"}),
    ],
)
def test_target_strings(target, values):
    first, second = backends_for(HOST, target)
    assert first.option_values() == {"longest": 1000, "label": "", "use-tuner": False} | values
    assert second.name == "c"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("chain c", "commas separate"),
        ("chain --label='x", "cannot read"),
        ("c --x=1", "c has no option 'x'. It has none"),
    ],
)
def test_bad_target_strings(target, message):
    with pytest.raises(Refusal, match=message):
        backends_for(HOST, target)


def test_a_backends_passes_sources_and_calls():
    """Three samples pass only if the tear-down follows each set-up."""
    quiet = np.zeros((3, 1, 4), np.int8)
    assert [ops for _, ops in placement(DIAMOND, "hooked", inputs=quiet)][-2:] == [[3, 5], [3, 5]]
    assert [ops for _, ops in placement(DIAMOND, "hooked --early=false", inputs=quiet)][-2:] == [[4], [3, 5]]
    for early in ("true", "false"):
        with pytest.raises(CheckFailed, match="pass split_activation is the first to change a result"):
            microkiln.compile(DIAMOND, HOST, target=f"hooked --early={early}", check_passes=True)
    files = microkiln.compile(DIAMOND, HOST, target="hooked", project="sources").files
    assert files.keys() >= {"hooked.h", "hooked.c"}
    assert "model_chain12_0" in files["model.c"]
    assert "hooked.h" not in microkiln.compile(DIAMOND, HOST, target="hooked --longest=0", project="sources").files


def test_neighbours_merge_in_a_loop_in_a_branch():
    graph = repeated_in_a_branch(f"%a: {Q} = ADD(%x, %x)\n%y: {Q} = ADD(%a, %x)", Q)
    program = assert_matches_reference(graph, "host", target="chain", inputs=samples_for(graph))
    assert "chain.add+chain.add" in [layer.region.pattern for layer in program.steps[-1].nested_steps()]


@pytest.mark.parametrize(("early", "regions"), [("true", [1, 1]), ("false", [2])])
def test_a_backends_passes_run_in_a_loop_in_a_branch(early, regions):
    graph = repeated_in_a_branch(f'%y: {Q} = ADD(%x, %x) {{"activation": "relu"}}', Q)
    program = compile_graph(graph, HOST, backends_for(HOST, f"hooked --early={early}"))
    assert [len(each.region.nodes) for each in program.steps[-1].nested_steps() if each.target == "hooked"] == regions


def test_a_merging_backend_sees_the_goal():
    program = compile_graph(DIAMOND, HOST, backends_for(HOST, "chain"), goal=Goal("flash"))
    assert {layer.region.optimize for layer in program.layers if layer.target == "chain"} == {"flash"}


def test_a_backends_static_data_counts_against_the_limit():
    class Heavy(Chain):
        name = "heavy"
        static_bytes = 1000

    microkiln.register_backend(Heavy())
    light, heavy = (compile_graph(DIAMOND, HOST, backends_for(HOST, name)) for name in ("chain", "heavy"))
    assert heavy.least_ram == light.least_ram + 1000


def test_a_backends_passes_obey_the_context():
    assert microkiln.run(DIAMOND, HOST, target="hooked", disabled_pass=["split_activation"]).match
    assert not microkiln.run(DIAMOND, HOST, target="hooked").match


def test_a_pass_after_partitioning_must_keep_the_regions_ports():
    with pytest.raises(InternalError, match=r"vandal\.after_partition changed the inputs or outputs"):
        microkiln.compile(DIAMOND, HOST, target="vandal")


def test_the_offload_list(tmp_path):
    path = tmp_path / "new" / "offloads.txt"
    microkiln.compile(DIAMOND, HOST, target="hooked", dump_offloads=path, pass_config={"unique_spans": True})
    assert path.read_text().splitlines()[:7] == [
        "Total number of operators and distribution by targets",
        "Total: 7",
        "hooked: 4",
        "c: 1",
        "folded: 1",
        "removed: 1",
        "",
    ]
    assert re.findall(r"(\w+) +<- {10}(\d: \w+)", path.read_text())[3:] == [
        ("hooked", "4: ADD_PART_0"),
        ("hooked", "5: ADD_PART_0"),
        ("hooked", "5: ADD_PART_1"),
        ("folded", "3: ADD"),
        ("removed", "6: ADD"),
    ]
    microkiln.compile(DIAMOND, HOST, target="hooked --longest=3", dump_offloads=path)
    assert "_PART_" not in path.read_text()
    assert "not hooked.add: 4 is above 3" in path.read_text()


def test_a_required_target_turns_fallbacks_into_a_refusal():
    with pytest.raises(Refusal, match=r"(?s)0 \(ADD\) runs on c: 4 is above 3.*1 \(SOFTMAX\) runs on c: no pattern"):
        microkiln.compile(DIAMOND, HOST, target="chain --longest=3", require_target="chain")
    assert microkiln.compile(EXAMPLE, HOST, require_target="c").files


def test_the_pass_flags(capsys, tmp_path):
    def compile_with(*flags):
        status = main(["compile", str(EXAMPLE), "--board", "host", "-o", str(tmp_path), *flags])
        return status, *capsys.readouterr()

    _, out, _ = compile_with("--print-pass-times", "--disabled-pass", "fold_constants,merge_reshapes")
    assert out.startswith("Compilation time breakdown by pass:\nsequential: ")
    assert re.findall(r"\t\t(\w+):", out)[:2] == ["remove_dead_nodes", "keep_weights_quantized"]
    assert "\t\t" not in compile_with("--print-pass-times", "-O0")[1]
    _, out, err = compile_with("--print-ir-after", "unique_spans", "--pass-config", "unique_spans=1", "--json")
    assert out.startswith("{")
    assert "@9:SOFTMAX_PART_0" in err
    for flags, message in [
        (["--print-ir-before", "fold"], "there is no pass 'fold'; there are sequential, optimize, remove_dead_nodes"),
        (["--pass-config", "x=1"], "unique_spans (bool, default False)"),
        (["--pass-config", "x"], "is not KEY=VALUE"),
    ]:
        status, _, err = compile_with(*flags)
        assert status == 2
        assert message in err


def test_options_are_part_of_the_caches_key():
    engine = CompileEngine()
    for label in ("one", "two", "two"):
        first, *_ = engine.lower(DIAMOND, f"chain --label={label}")
        assert f"/* {label} */" in first.entry.source
    assert sorted(entry.use_count for _, entry in engine.items()) == [1, 1, 2, 2, 3]
    assert "5 items cached" in engine.dump()
    assert "--label=two --use-tuner=False\nboard=host\nuse_count=2\nfunc_name=chain\ngraph chain" in engine.dump()


def test_compile_uses_the_shared_engine():
    CompileEngine.get().clear()
    for _ in range(2):
        microkiln.compile(DIAMOND, HOST)
    assert min(entry.use_count for _, entry in CompileEngine.get().items()) == 2


def test_jit_gives_a_function_of_arrays():
    samples = np.load(EXAMPLE.with_suffix(".npz"))["input_0"][:4]
    function, (expected,) = CompileEngine().jit(EXAMPLE), microkiln.run(EXAMPLE, "mps2-an386", samples).outputs
    np.testing.assert_array_equal(function(samples), expected, strict=True)
    np.testing.assert_array_equal(function(samples[1]), expected[1], strict=True)
    with pytest.raises(Refusal, match="takes 1 inputs, not 2"):
        function(samples, samples)
    two = CompileEngine().jit(replace(DIAMOND, outputs=DIAMOND.outputs + DIAMOND.inputs), "chain")
    assert [array.tolist() for array in two([[0, 0, 0, 9]])] == [[[2, 4, 6, 36]], [[0, 0, 0, 9]]]


def test_patterns_made_in_init_see_the_options_too():
    class Early(Chain):
        name = "early"

        def __init__(self):
            self.made = [Pattern("add", is_op("ADD"), check=self.check)]

        def check(self, match):
            return self.longest > 3

        def patterns(self):
            return self.made

    microkiln.register_backend(Early())
    assert ["early" in dict(placement(DIAMOND, f"early --longest={n}")) for n in (3, 4)] == [False, True]


def test_an_operator_with_hidden_state_is_refused():
    class Plus(ops.Relu):
        name = "PLUS"

        def __init__(self, amount):
            vars(self)["amount"] = amount

    (data,) = DIAMOND.inputs
    with pytest.raises(Refusal, match="'amount' is no field of Plus"):
        graph_of([Node(Plus(1), (data.tensor,), (replace(data.tensor),))])


def test_the_pass_configuration_is_part_of_the_caches_key():
    engine = CompileEngine()
    for multiple in (4, 8):
        with microkiln.PassContext(config={"channel_multiple": multiple}):
            engine.lower(DIAMOND)
    assert len({key.config for key, _ in engine.items()}) == 2


def test_a_switch_does_not_take_the_model_for_its_value():
    assert main(["run", "--board", "host", "--target", "chain", "--target-chain-use-tuner", str(EXAMPLE)]) == 0


def test_the_kit_draws_regions_with_several_outputs():
    class OneOutput(Chain):
        name = "one-output"

        def lower(self, region, board):
            kernel = super().lower(region, board)
            source = kernel.entry.source.replace("; }", "; out0.base[0] ^= 1; }" if region.outputs[1:] else "; }")
            return replace(kernel, entry=replace(kernel.entry, source=source))

    microkiln.register_backend(OneOutput())
    with pytest.raises(CheckFailed, match=r"(?s)values wrong.*output .*output "):
        microkiln.check_backend("one-output", "host")


def test_the_kit_draws_other_types():
    class Int8Only(PortableC):
        name = "int8-only"

        def patterns(self):
            return [Pattern("pool", is_op("MAX_POOL_2D"))]

        def lower(self, region, board):
            kernel = super().lower(region, board)
            return replace(kernel, entry=replace(kernel.entry, source=kernel.entry.source.replace("uint8_t", "int8_t")))

    microkiln.register_backend(Int8Only())
    with pytest.raises(CheckFailed, match=r"(?s)values wrong.*uint8"):
        microkiln.check_backend("int8-only", "host")


def test_a_target_keeps_the_backslashes_of_a_path():
    assert parse_target(r'a --x=C:\b\c --y "D:\e f"') == {"a": {"x": r"C:\b\c", "y": r"D:\e f"}}
