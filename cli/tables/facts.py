"""What `inspect` and `boards` print."""

from collections.abc import Mapping
from typing import Any

from microkiln.cli.tables.parts import new_console, new_table, plain
from microkiln.workflows.wording import counted, shape_text


def show_model(facts: Mapping[str, Any]) -> None:
    console = new_console()
    ports = new_table("", "Name", "Type", ">Scale", ">Zero point")
    for side in ("input", "output", "state"):
        for index, port in enumerate(facts.get(f"{side}s", ())):
            quantization = ["", ""] if port["scale"] is None else [f"{port['scale']:.6g}", str(port["zero_point"])]
            cells = [f"{side} {index}", port["name"], f"{port['dtype']} {shape_text(port['shape'])}", *quantization]
            ports.add_row(*map(plain, cells))
    operators = new_table(">Index", "Operator", "First input", "Outputs", ">MACs")
    for operator in facts["operators"]:
        macs = f"{operator['macs']:,}" if operator["macs"] else ""
        cells = [str(operator["index"]), operator["op"], "".join(operator["inputs"][:1]), " ".join(operator["outputs"])]
        cells[-1] = "computed while reading the file" if operator.get("folded") else cells[-1]
        operators.add_row(*map(plain, [*cells, macs]))
    console.print(ports, "", operators, "", sep="\n")
    for operator in facts["operators"]:
        if "npu" in operator:
            fast = f" and {operator['fast_bytes']:,} in a dedicated SRAM" if operator["fast_bytes"] else ""
            scratch = f"{operator['scratch_bytes']:,} bytes of scratch{fast}"
            console.print(plain(f"Operator {operator['index']} is for {operator['npu']}, with {scratch}"))
        if "commands" in operator:
            console.print(plain(*"\n".join(operator["commands"]).split("\n"), ""), soft_wrap=True)
    count = counted(len(facts["operators"]), "operator")
    console.print(f"{count}, {facts['macs']:,} MACs, {facts['constant_bytes']:,} bytes of constants")
    if facts["unsupported"]:
        console.print("Unsupported, and left out of the MACs:", style="bold red")
    for operator in facts["unsupported"]:
        console.print(plain(f"  operator {operator['index']} ({operator['op']}): {operator['reason']}"))


def show_boards(facts: Mapping[str, Any]) -> None:
    table = new_table("Board", "Core", "NPU", ">Clock", ">Flash", ">RAM", "Description")
    for board in facts["boards"]:
        clock = f"{board['clock_hz'] / 1e6:g} MHz" if board["clock_hz"] else ""
        sizes = (f"{board[key] // 1024:,} KiB" if board[key] else "" for key in ("flash_bytes", "ram_bytes"))
        table.add_row(
            *map(plain, [board["name"], board["core"], board["npu"] or "", clock, *sizes, board["description"]])
        )
    new_console().print(table)
