"""gpu-check's comparison of the families passes on `cpu`, and would notice a mistake."""

import pytest

from tests.engine.families import rewrite, tensors_of
from tests.gpu import families


@pytest.mark.long
@pytest.mark.parametrize("name", families.NAMES)
def test_every_family_passes(tilewright, tmp_path, name):
    families.check(name, "cpu", tilewright.path, tmp_path)


@pytest.mark.parametrize(
    ("name", "mistake"), [("mistral", {"sliding_window": 12}), ("deepseek v3", {"rope_interleave": False})]
)
def test_a_mistake_is_noticed(tilewright, tmp_path, name, mistake):
    right = families.write_checkpoint(name, tmp_path / "right")
    families.assert_match(families.generate(tilewright.path, right, "cpu"), right)
    wrong = rewrite(right, tmp_path / "wrong", tensors_of(right), **mistake)
    with pytest.raises(AssertionError, match="error is too large"):
        families.assert_match(families.generate(tilewright.path, wrong, "cpu"), right)
