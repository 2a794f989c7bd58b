"""A model of the Ethos-U55 and U65: bit-exact, cycle-approximate, and stricter than silicon about mistakes."""

from microkiln.boards.ethosu.stream import Payload, parse_payload
from microkiln.boards.ethosu.timeline import OperationTiming, Timing
from microkiln.simulator.ethosu.checker import check
from microkiln.simulator.ethosu.checker.bounds import require_inside
from microkiln.simulator.ethosu.checker.findings import Finding, Rule, require_no_findings
from microkiln.simulator.ethosu.device import EthosU, Job, NpuMemory
from microkiln.simulator.ethosu.disassembler import disassemble
from microkiln.simulator.ethosu.interpreter import execute
from microkiln.simulator.ethosu.memory import BufferBus, Region
from microkiln.simulator.ethosu.program import Program, load_payload, load_stream
from microkiln.simulator.ethosu.standalone import kernel_outputs, model_regions, run_program
from microkiln.simulator.ethosu.timing import estimate, time_program

__all__ = [
    "BufferBus",
    "EthosU",
    "Finding",
    "Job",
    "NpuMemory",
    "OperationTiming",
    "Payload",
    "Program",
    "Region",
    "Rule",
    "Timing",
    "check",
    "disassemble",
    "estimate",
    "execute",
    "kernel_outputs",
    "load_payload",
    "load_stream",
    "model_regions",
    "parse_payload",
    "require_inside",
    "require_no_findings",
    "run_program",
    "time_program",
]
