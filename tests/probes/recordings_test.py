"""The emulator reproduces what real cards did. gpu-check makes the recordings; see docs/guide/gpu-check.md."""

from pathlib import Path

import pytest

RECORDINGS = sorted((Path(__file__).parent / "recordings").glob("*.json"))
NONE_YET = pytest.mark.skip(reason="tests/probes/recordings is empty: no GPU has run `gpu-check run probes` yet")


@pytest.mark.parametrize(
    "recording",
    [pytest.param(path, id=path.stem) for path in RECORDINGS] or [pytest.param(None, id="none", marks=NONE_YET)],
)
def test_the_emulator_reproduces_a_cards_recording(tilewright, recording):
    rows = tilewright.json("probe", "--against", recording, status=None)
    assert {row["probe"]: row["error"] for row in rows if row["ok"] is False} == {}
    # A probe that is newer than the recording has nothing to compare with, but some must.
    assert any(row["ok"] for row in rows), tilewright("probe", "--against", recording, status=None).stderr
