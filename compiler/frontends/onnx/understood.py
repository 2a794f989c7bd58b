"""Refuses what no converter knows: a newer version of an operator, or an attribute or input that was not read."""

from typing import Any

import onnx

from microkiln.compiler.frontends.onnx.file import domain_of
from microkiln.compiler.frontends.onnx.node import OnnxNode
from microkiln.compiler.ir.verifier import InvalidGraph
from microkiln.compiler.ops.checks import require

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_CONTRIBUTED_OPSET = 1

# The attributes, and the inputs by position, that cannot change a result in the forms that are not refused.
_IDLE_BY_GROUP: dict[str, set[str | int]] = {
    # These concern training.
    "BatchNormalization": {"momentum"},
    "Dropout": {"ratio", "seed", 1},
    # These concern float8, or several scales.
    "Cast CastLike": {"saturate", "round_mode"},
    "QuantizeLinear DequantizeLinear": {"saturate", "axis", "block_size"},
    # These concern types narrower than float32.
    "GroupNormalization LayerNormalization RMSNormalization Range": {"stash_type"},
    # These concern other modes, activations or outputs.
    "Resize": {"cubic_coeff_a", "exclude_outside", "extrapolation_value", 1},
    "GRU LSTM RNN DynamicQuantizeLSTM": {"activation_alpha", "activation_beta"},
    "MaxPool": {"storage_order"},
    "TopK": {"sorted"},
}
_IDLE = {kind: idle for kinds, idle in _IDLE_BY_GROUP.items() for kind in kinds.split()}


class Opsets:
    """The version that a model names for each domain of operators."""

    def __init__(self, model: Any) -> None:
        self._versions: dict[str, set[int]] = {}
        for entry in model.opset_import:
            self._versions.setdefault(domain_of(entry), set()).add(entry.version)
        if not (versions := sorted(self._versions.get("", ()))):
            raise InvalidGraph("not an ONNX model (it names no opset)")
        if len(versions) > 1:
            raise InvalidGraph(f"it names both opset {versions[0]} and opset {versions[1]}")
        self.standard = versions[0]
        if self.standard < OLDEST_OPSET:
            raise InvalidGraph(
                f"its opset {self.standard} is older than {OLDEST_OPSET}; convert it with onnx.version_converter"
            )

    def require_known(self, node: Any) -> None:
        """An opset that is newer than ours will do, if the package onnx shows that it left this operator alone."""
        if domain := domain_of(node):
            version = max(self._versions.get(domain, [_CONTRIBUTED_OPSET]))
            require(version == _CONTRIBUTED_OPSET, f"version {version} of {domain} is not supported")
        elif self.standard > NEWEST_OPSET:
            is_listed = self.standard <= onnx.defs.onnx_opset_version() and onnx.defs.has(node.op_type)
            require(
                is_listed and onnx.defs.get_schema(node.op_type, self.standard).since_version <= NEWEST_OPSET,
                f"opset {self.standard} may have changed it; export the model with opset {NEWEST_OPSET} or older",
            )


def attributes_of(node: Any) -> dict[str, Any]:
    """The attributes by name. Those that start with two underscores are left out: the standard gives them to tools."""
    found: dict[str, Any] = {}
    for entry in (entry for entry in node.attribute if not str(entry.name).startswith("__")):
        require(entry.name not in found, f"it has the attribute {entry.name} twice")
        require(entry.type != onnx.AttributeProto.UNDEFINED, f"its attribute {entry.name} has no type")
        found[entry.name] = entry
    return found


def require_all_read(node: Any, call: OnnxNode) -> None:
    idle = _IDLE.get(node.op_type, set())
    for name in call.attributes:
        require(name in call.read_attributes or name in idle, f"its attribute {name} is not supported")
    call.require_inputs_read(idle)
