"""A `tflite` project has no manifest, so its checksum is in the model's description."""

import pytest

import microkiln
from microkiln.errors import Refusal
from tests.support.environment import EXAMPLE


def test_an_edited_model_is_replaced_only_by_force(tmp_path):
    first, second = (microkiln.compile(EXAMPLE, board, project="tflite") for board in ("host", "corstone-300"))
    first.write(tmp_path)
    model = second.write(tmp_path) / "digits.tflite"
    model.write_bytes(edited := model.read_bytes() + b"metadata")
    with pytest.raises(Refusal, match=r"has edits in digits\.tflite"):
        first.write(tmp_path)
    assert model.read_bytes() == edited
    first.write(tmp_path, force=True)
    assert model.read_bytes() == first.files["digits.tflite"]
