from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest
from support import PROGRAM, Sandbox


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[Sandbox]:
    """The sandbox lies one level down, so that a test can see what is written beside it."""
    if not PROGRAM.is_file():
        pytest.exit(f"{PROGRAM} is missing: run `cargo build --release`, or set KERNELFIT", 2)
    box = Sandbox(tmp_path / "box")
    yield box
    box.close()
