"""LSTM and SVDF: the portable kernels, with their products in vectors."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.helium.addressing import VECTOR
from microkiln.compiler.backends.portable import products
from microkiln.compiler.backends.portable.recurrent import LOWERINGS
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template


@dataclass(frozen=True)
class _Product(Template):
    path = "kernels/helium/product.S.j2"
    depth: int
    vector_type: str
    weight_type: str
    sum_type: str


def lower(region: Region) -> Kernel:
    return LOWERINGS[region.root.op.name](region, _multiply)


def _multiply(rows: Array, vector_type: str) -> products.Product:
    """A step takes a vector of integers, or one float, by the weights of all four rows."""
    (groups, lanes, depth), sum_type = rows.shape, products.sum_type(rows, vector_type)
    step = 1 if vector_type == "float32" else VECTOR // np.dtype(vector_type).itemsize
    steps = np.pad(rows, ((0, 0), (0, 0), (0, -depth % step))).reshape(groups, lanes, -1, step)
    function = Function.of("product", _Product(depth, vector_type, rows.dtype.name, sum_type))
    return products.Product(function, steps.swapaxes(1, 2).reshape(groups, -1), vector_type, sum_type)
