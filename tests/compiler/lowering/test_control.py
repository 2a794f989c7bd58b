"""An extension's kernels inside IF and WHILE."""

import pytest

import microkiln
from microkiln import Backend, Function, Kernel, Layout, Option, Pattern, RowWalk, Schedule, is_op
from microkiln.cli.tables.runs import show_run
from microkiln.errors import CheckFailed, Refusal
from tests.support.checks import assert_matches_reference
from tests.support.control_graphs import repeated_in_a_branch, samples_for
from tests.support.scaffold import INTERRUPT_DRIVEN, scaffold

M4 = "mps2-an386"
Q = "int8[1,3] q(0.5, 1)"
DENSE = repeated_in_a_branch(
    f"""
    const %w: int8[3,3] q(0.25, 0) = [1, 2, 3, -4, 0, 1, 2, -2, 1]
    const %b: int32[3] = [5, -9, 0]
    %y: {Q} = FULLY_CONNECTED(%x, %w, %b)
    """,
    Q,
)
F = "float32[5]"
NEGATIONS = repeated_in_a_branch(f"%a: {F} = NEG(%x)\n%b: {F} = ADD(%a, %a)\n%y: {F} = NEG(%b)", F)


class Linked(Backend):
    """Negates with its addresses built in, and fails if its arena is not aligned as a model's is."""

    name = "linked"
    fast = Option(0, "Bytes of the fast pool.")

    def patterns(self):
        return [Pattern("neg", is_op("NEG").has_dtype("float32"))]

    def lower(self, region, board):
        (data,), size = region.inputs, region.output.type.nbytes

        def link(block, inputs):
            source = f"""static int @self@(int8_t *arena{", int8_t *fast" * bool(self.fast)})
            {{
                for (int i = 0; i < {data.type.size}; i++)
                    ((float *)(arena + {block}))[i] = -((const float *)(arena + {inputs[0]}))[i];
                return (uintptr_t)arena % 16 ? MICROKILN_E_ARGUMENT : MICROKILN_OK;
            }}\n"""
            end = max(block, inputs[0]) + size
            layout = Layout(end, inputs, (block,), ((0, block), (block + size, end)), self.fast)
            return Kernel(Function("negate", source), (RowWalk.whole(data),), 1, layout=layout)

        return Kernel.of_schedules([Schedule(100, 0, size, self.fast, (None,), (0,), link)])


microkiln.register_backend(Linked())


def inner_steps(program):
    return [layer for layer in program.steps[-1].nested_steps() if not layer.is_transfer]


def offloads(graph, board, tmp_path, **options):
    microkiln.compile(graph, board, dump_offloads=tmp_path / "offloads.txt", **options)
    return [" ".join(line.split()) for line in (tmp_path / "offloads.txt").read_text().splitlines()]


@pytest.mark.parametrize("edits", [[], INTERRUPT_DRIVEN], ids=["polling", "interrupt"])
def test_the_scaffolds_device_works_in_a_loop_in_a_branch(tmp_path, edits):
    """The device faults unless the set-up has switched it on."""
    result = microkiln.run(DENSE, M4, samples_for(DENSE), target=scaffold(tmp_path, *edits))
    assert result.match
    assert result.layers[-1]["device_cycles"] > 0


def test_an_inner_kernels_error_ends_the_run(tmp_path):
    name = scaffold(tmp_path, ("templates/driver.c", "return execute(MULTIPLY);", "return TIMED_OUT;"))
    with pytest.raises(CheckFailed, match=r"(-6|TIMEOUT|time).* on sample 0"):
        microkiln.run(DENSE, M4, samples_for(DENSE), target=name)


def test_the_offload_list_and_require_target_look_inside(tmp_path):
    name = scaffold(tmp_path / "extension")
    lines = offloads(DENSE, M4, tmp_path, target=name)
    assert {f"{name}: 1", f"{name} <- {name}.dense, inside it"} <= set(lines)
    reason = "one channel needs 15 bytes of local RAM, and there are 8"
    assert f"not {name}.dense: {reason}" in offloads(DENSE, M4, tmp_path, target=f"{name} --local-ram=8")
    with pytest.raises(Refusal) as refusal:
        microkiln.compile(DENSE, M4, target=name, require_target=name)
    assert refusal.value.message.splitlines()[2:] == [
        f"  {operator} in operator 1 (IF) runs on c: no pattern of {name} took it" for operator in ("GREATER", "SUB")
    ]
    with pytest.raises(Refusal, match=r"FULLY_CONNECTED in operator 1 \(IF\) runs on arm-dsp"):
        microkiln.compile(DENSE, M4, require_target="c")
    microkiln.compile(DENSE, M4, target="c", require_target="c")


def test_the_figures_name_the_backends_inside(tmp_path, capsys):
    name = scaffold(tmp_path)
    result = microkiln.run(DENSE, M4, samples_for(DENSE), target=name)
    inner = [(each["name"], each["target"]) for each in result.layers[-1]["inner_layers"]]
    assert inner == [("WHILE", "c"), ("GREATER", "c"), ("FULLY_CONNECTED", name), ("SUB", "c")]
    show_run(microkiln.run(DENSE, M4, samples_for(DENSE), target=f"{name} --local-ram=8"), "dense")
    printed = " ".join(capsys.readouterr().out.split())
    assert "c (c, arm-dsp)" in printed
    assert f"FULLY_CONNECTED in operator 1 runs on arm-dsp, not {name}.dense: one channel needs" in printed


def test_a_users_function_inside_needs_no_source_until_it_runs():
    graph = repeated_in_a_branch(f'%y: {F} = CUSTOM(%x) {{"code": "mine", "shapes": [[5]]}}', F)
    microkiln.compile(graph, M4, flash_limit="64K")
    with pytest.raises(Refusal, match="calls your function microkiln_custom_mine"):
        microkiln.run(graph, M4, samples_for(graph))


def test_a_backend_can_stay_out(tmp_path):
    name = scaffold(tmp_path / "extension", ("backend.py", "    setup =", "    runs_in_subgraphs = False\n    setup ="))
    assert f"not {name}.dense: it does not run inside IF or WHILE" in offloads(DENSE, M4, tmp_path, target=name)
    assert not [file for file in microkiln.compile(DENSE, M4, target=name, project="sources").files if name in file]
    assert "not ethos-u.fully_connected: it does not run inside IF or WHILE" in offloads(
        DENSE, "corstone-300", tmp_path
    )


def test_a_kernel_with_its_addresses_built_in_gets_an_aligned_arena():
    program = assert_matches_reference(NEGATIONS, M4, target="linked", inputs=samples_for(NEGATIONS))
    assert [layer.name for layer in inner_steps(program) if layer.target == "linked"] == ["NEG", "NEG"]


def test_a_kernel_that_needs_the_fast_pool_falls_back():
    program = assert_matches_reference(NEGATIONS, "host", target="linked --fast=64", inputs=samples_for(NEGATIONS))
    reasons = [refusal.reason for layer in inner_steps(program) for refusal in layer.region.refusals]
    assert reasons == ["it needs the fast pool, which IF and WHILE do not have"] * 2
    assert [backend.name for backend in program.backends] == ["c"]
