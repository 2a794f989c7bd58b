"""The options that several commands have."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)
TOOLCHAINS = click.Choice(["zig", "gcc"])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
board_option = click.option(
    "--board", required=True, metavar="NAME|FILE.toml", help="One of `microkiln boards`, or a board file of your own."
)
place_option = click.option(
    "--place",
    metavar="POOL=MEMORY,...",
    help="Puts constants, arena, fast or state in another of the board's memories.",
)
input_shapes_option = click.option(
    "--input-shapes", metavar='"A:[1,2]"', help="The shapes of inputs.  [default: the file's, with a batch of 1]"
)
custom_operators_option = click.option(
    "--custom-operators", is_flag=True, help="Make unknown operators calls of your own C functions."
)
npu_option = click.option(
    "--npu", metavar="NAME", help="Such as ethos-u55-128.  [default: the model's, or else the board's]"
)
memory_mode_option = click.option(
    "--memory-mode",
    type=click.Choice(["shared-sram", "sram-only", "dedicated-sram"]),
    help="Where the NPU finds things.  [default: dedicated-sram if the model shows it, or else shared-sram]",
)
toolchain_option = click.option(
    "--toolchain", type=TOOLCHAINS, default="zig", show_default=True, help="zig comes bundled."
)
