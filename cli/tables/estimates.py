"""What `estimate` prints."""

from collections.abc import Sequence

from rich.console import Console

from microkiln.cli.tables.layers import layer_table, npu_layer_table, show_operations
from microkiln.cli.tables.parts import latency_text, new_console, new_table, plain, show_figures
from microkiln.workflows.estimates.results import Estimate, EstimateResult
from microkiln.workflows.estimates.wording import misfit, time_parts, totals
from microkiln.workflows.wording import operator_numbers


def show_estimates(result: EstimateResult, file_name: str) -> None:
    console = new_console()
    if len(result.estimates) > 1:
        _show_side_by_side(console, result.estimates, file_name)
        return
    for estimate in result.estimates:
        from_vela = any("operations" in layer for layer in estimate.layers)
        console.print(layer_table(estimate.layers, estimate.cycles) if from_vela else npu_layer_table(estimate.layers))
        _show_cpu_operators(console, estimate)
        if from_vela:
            show_operations(console, estimate.layers)
        external = [("RAM", f"{estimate.external_ram_bytes:,} bytes, external")] * bool(estimate.external_ram_bytes)
        on_cpu = f"; {estimate.cpu_cycles:,} on the CPU" if estimate.cpu_cycles else ""
        figures = [
            ("Model", f"{file_name} on {estimate.npu}, {estimate.memory_mode}"),
            ("Cycles", f"{estimate.cycles:,} on the NPU, using {estimate.mac_use:.0%} of its MACs{on_cpu}"),
            ("Latency", _latency(estimate)),
            ("SRAM", f"{estimate.sram_bytes:,} bytes"),
            *external,
            ("Flash", f"{estimate.flash_bytes:,} bytes"),
            *[("Fit", misfit(estimate))] * (not estimate.fits),
        ]
        show_figures(console, [*figures, *(("Note", assumption) for assumption in estimate.assumptions)])


def _latency(estimate: Estimate) -> str:
    if estimate.latency_ms is None:
        return f"unknown ({time_parts(estimate)})"
    if estimate.cpu_cycles:
        return f"{estimate.latency_ms:,.2f} ms ({time_parts(estimate)})"
    return latency_text(estimate.latency_ms, estimate.clock_hz)


def _show_side_by_side(console: Console, estimates: Sequence[Estimate], file_name: str) -> None:
    """Every configuration takes the same layers."""
    table = new_table(">Op", "Cycles of", *(f">{each.npu.removeprefix('ethos-')}" for each in estimates))
    for layers in zip(*(each.layers for each in estimates), strict=True):
        labels = operator_numbers(layers[0]["source_ops"]), layers[0]["name"]
        table.add_row(*map(plain, [*labels, *(f"{each['cycles']:,}" for each in layers)]))
    table.add_section()
    for label, figures in totals(estimates).items():
        table.add_row(*map(plain, ["", label, *figures]))
    console.print(table)
    _show_cpu_operators(console, estimates[0])
    notes = []
    for note in dict.fromkeys(note for each in estimates for note in each.assumptions):
        names = [each.npu for each in estimates if note in each.assumptions]
        notes.append(("Note", note if len(names) == len(estimates) else f"{', '.join(names)}: {note}"))
    show_figures(console, [("Model", f"{file_name}, {estimates[0].memory_mode}"), *notes])


def _show_cpu_operators(console: Console, estimate: Estimate) -> None:
    for operator in estimate.cpu_ops:
        console.print(plain(f"Operator {operator['index']} ({operator['op']}): {operator['reason']}."))
