"""The manual's table of operators is that of the code, and covers what tflite-micro registers."""

import importlib.util
import re
from pathlib import Path

import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.tflite.builtins import BUILTINS
from tests.support import operator_table, random_arithmetic, random_files
from tests.support.environment import needs_tflite_micro


def test_the_table_is_current():
    page = operator_table.PAGE.read_text("utf-8")
    assert page == operator_table.current_page(), "run python -m tests.support.operator_table"


@needs_tflite_micro
def test_every_built_in_of_tflite_micro_is_there():
    folder = Path(importlib.util.find_spec("tflite_micro").submodule_search_locations[0])
    symbols = re.findall(rb"Register_([A-Z0-9_]+)Ev", next(folder.rglob("_runtime.*")).read_bytes())
    registered = {name.decode() for name in symbols} & vars(tflite.BuiltinOperator).keys()
    assert len(registered) > 90
    assert registered <= operator_table.imported()


def test_every_type_of_every_arithmetic_operator_is_drawn():
    random = random_arithmetic.RandomArithmetic(0)
    nodes = [node for form in random_arithmetic.FORMS for node in random.nodes(*form, 6)]
    nodes += [node for form in random_files.FORMS for node in random_files.random_file_nodes(*form, 8, seed=0)]
    main_input = {"SELECT": 1, "SELECT_V2": 1, "TRANSPOSE_CONV": 2}
    drawn = {(node.op.name, node.inputs[main_input.get(node.op.name, 0)].type.dtype) for node in nodes}
    names = {name for name, row in BUILTINS.items() if not row.op.moves_values} - {"RESIZE_BILINEAR", "TOPK_V2"}
    declared = {(name, dtype) for name in names for dtype in ops.OPERATORS[name].dtypes}
    assert sorted(declared - drawn) == [("DEQUANTIZE", "float16")]  # which is folded as a file is read
