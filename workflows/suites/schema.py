"""The keys of a suite file."""

from typing import Annotated, Any, Literal

import msgspec

Size = Annotated[int, msgspec.Meta(ge=0)] | str
Share = Annotated[float, msgspec.Meta(ge=0)] | str  # 0.05 or "5%"
Positive = Annotated[float, msgspec.Meta(gt=0, le=10**15)]
Names = str | Annotated[list[str], msgspec.Meta(min_length=1)]
Pinned = Literal["cycles", "ram", "flash", "outputs"]


class SampleOptions(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The options that a case may also have as keys of its own."""

    input: str | None = None
    expect: str | None = None
    truth: str | None = None
    labels: str | None = None
    samples: int | None = None
    seed: int | None = None
    tolerance: float | None = None
    state: Literal["carry", "reset"] | None = None


class Options(SampleOptions, kw_only=True):
    """Those of `run`, but for the ones that write files or print."""

    input_values: Literal["auto", "real", "stored"] | None = None
    pixel_range: tuple[float, float] | None = None
    reference: Literal["tflite-micro", "litert", "onnxruntime"] | None = None
    reference_samples: int | None = None
    npu: str | None = None
    memory_mode: Literal["shared-sram", "sram-only", "dedicated-sram"] | None = None
    place: str | dict[str, str] | None = None
    toolchain: Literal["zig", "gcc"] | None = None
    engine: Literal["unicorn", "qemu"] | None = None
    timeout: Positive | None = None
    name: str | None = None
    optimize: Literal["balanced", "speed", "ram", "flash"] | None = None
    ram_limit: Size | None = None
    flash_limit: Size | None = None
    input_shapes: str | dict[str, list[int]] | None = None
    io_type: str | None = None
    custom_operators: bool | None = None
    target: str | None = None
    target_options: dict[str, dict[str, Any]] | None = None
    require_target: str | None = None
    extension: Names | None = None
    opt_level: Literal[0, 1, 2, 3] | None = None
    disabled_pass: str | list[str] | None = None
    pass_config: dict[str, Any] | None = None
    check_passes: bool | None = None


class CaseEntry(SampleOptions, kw_only=True):
    """One [[case]]."""

    model: Names
    boards: Names
    name: str | None = None
    toolchains: Annotated[list[Literal["zig", "gcc"]], msgspec.Meta(min_length=1)] | None = None
    options: dict[str, Any] | Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)] = {}
    max_cycles: Positive | None = None
    max_instructions: Positive | None = None
    max_latency_ms: Positive | None = None
    max_ram: Size | None = None
    max_flash: Size | None = None
    min_accuracy: Share | None = None
    lock: tuple[Pinned, ...] = ("cycles", "ram", "flash")
    margin: Share = 0.01
    timeout: Annotated[float, msgspec.Meta(gt=0, le=10**6)] | None = None


class SuiteDocument(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    schema: Literal[1] = 1
    defaults: dict[str, Any] = {}
    case: list[dict[str, Any]] = []
