"""TVM's Model Library Format, and the C interface that microTVM firmware calls."""

import json
import re
import struct
from dataclasses import dataclass
from typing import Any

from microkiln.compiler.ir.tensor import TensorType
from microkiln.compiler.project.archives import tar_of
from microkiln.compiler.project.bundle import Bundle, Model
from microkiln.compiler.project.c_names import is_compilers_own, is_reserved
from microkiln.compiler.project.firmware import pool_bytes
from microkiln.compiler.project.inline_assembly import as_c
from microkiln.compiler.project.project import Files
from microkiln.errors import Refusal
from microkiln.templates import MARK

_VERSION = 7
_CPU = 1  # TVM's number for the device
_NO_PARAMETERS = struct.pack("<4Q", 0xF7E5_8D4F_0504_9CB7, 0, 0, 0)  # the C sources hold all the weights
_INCLUDE, _SOURCES = "codegen/host/include", "codegen/host/src"


@dataclass(frozen=True)
class _Field:
    name: str
    type: TensorType


def archive(bundle: Bundle) -> Files:
    """The .tar archive, with its files unpacked beside it."""
    if any(model.name == "tvm" for model in bundle.models):
        raise Refusal("usage", "the name 'tvm' is that of TVM's interface; choose another --name")
    files = {"metadata.json": _metadata(bundle)}
    files |= {f"{_INCLUDE}/{name}": text for name, text in bundle.files.items() if name.endswith(".h")}
    rest = {name: bundle.files[name] for name in bundle.sources}
    for model in bundle.models:
        name, (inputs, outputs) = model.name, _fields(bundle, model)
        facts = {"program": model.program, "inputs": inputs, "outputs": outputs}
        files[f"{_INCLUDE}/tvmgen_{name}.h"] = bundle.render("projects/mlf/tvmgen.h.j2", **facts)
        # TVM's users build only *.c, and often only the first two by name.
        constants, assembly = rest.pop(f"{name}_constants.c", ""), rest.pop(f"{name}_kernels.S", "")
        files[f"{_SOURCES}/{name}_lib0.c"] = bundle.render(
            "projects/mlf/lib0.c.j2", constants=constants, assembly=assembly and as_c(assembly), **facts
        )
        files[f"{_SOURCES}/{name}_lib1.c"] = bundle.render(
            "projects/mlf/lib1.c.j2", code=rest.pop(f"{name}.c"), **facts
        )
    for number, (file, text) in enumerate(rest.items(), 2):
        files[f"{_SOURCES}/{bundle.name}_lib{number}.c"] = bundle.render(
            "projects/mlf/other.c.j2", text=text if file.endswith(".c") else as_c(text)
        )
    parameters = {f"parameters/{model.name}.params": _NO_PARAMETERS for model in bundle.models}
    readme = bundle.render("projects/mlf/README.md.j2")
    return {**files, "README.md": readme, f"{bundle.name}.tar": tar_of({**files, **parameters})}


def _fields(bundle: Bundle, model: Model) -> tuple[list[_Field], list[_Field]]:
    """The ports' struct fields, named after the tensors as in TVM. A name that would clash gains an underscore."""
    macros = {name for text in bundle.files.values() for name in re.findall(r"^#define (\w+)", text, re.MULTILINE)}
    taken = {"WORKSPACE"}  # each field also names a macro, in capitals
    sides: tuple[list[_Field], list[_Field]] = [], []
    source = model.source
    for fields, ports, default in zip(sides, (source.inputs, source.outputs), ("input", "output"), strict=True):
        for index, port in enumerate(ports):
            name = re.sub(r"[^A-Za-z0-9]", "_", port.tensor.name) or f"{default}{index if ports[1:] else ''}"
            name = "_" * name[0].isdigit() + default * is_compilers_own(name) + name
            while name.upper() in taken or name in macros or is_reserved(name):
                name += "_"
            taken.add(name.upper())
            fields.append(_Field(name, port.tensor.type))
    return sides


def _metadata(bundle: Bundle) -> str:
    modules = {model.name: _module(bundle, model) for model in bundle.models}
    return json.dumps({"about": MARK, "modules": modules, "version": _VERSION}, indent=2, sort_keys=True) + "\n"


def _module(bundle: Bundle, model: Model) -> dict[str, Any]:
    program, (inputs, outputs) = model.program, _fields(bundle, model)
    sizes = pool_bytes(program)
    main = {
        "device": _CPU,
        "workspace_size_bytes": sizes["arena"] + sizes["fast"],
        "constants_size_bytes": sizes["constants"],
        "io_size_bytes": sum(field.type.nbytes for field in (*inputs, *outputs)),
        "inputs": {field.name: {"size": field.type.nbytes, "dtype": field.type.dtype} for field in inputs},
        "outputs": {field.name: {"size": field.type.nbytes, "dtype": field.type.dtype} for field in outputs},
    }
    functions = [
        {
            "function_name": program.symbol(layer),
            "workspace": [{"device": _CPU, "workspace_size_bytes": layer.scratch_bytes}],
        }
        for layer in program.steps
    ]
    return {
        "model_name": model.name,
        "export_datetime": "1970-01-01 00:00:00Z",  # so that the archive is the same each time
        "target": [*["ethos-u"] * program.uses_npu, "c"],
        "executors": ["aot"],
        "style": "full-model",
        "external_dependencies": [],
        "memory": {"functions": {"main": [main], "operator_functions": functions}},
    }
