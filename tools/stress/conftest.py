from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from shop import Shop
from support import PROGRAM, Sandbox


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[Sandbox]:
    """The sandbox lies one level down, so that a test can see what is written beside it."""
    if not PROGRAM.is_file():
        pytest.exit(f"{PROGRAM} is missing: run `cargo build --release`, or set KERNELFIT", 2)
    box = Sandbox(tmp_path / "box")
    yield box
    box.close()


@pytest.fixture
def mount(sandbox: Sandbox) -> Iterator[Callable[[str, str], None]]:
    """Puts a small disk under a folder of the sandbox."""
    mounted = []

    def mount(name: str, options: str) -> None:
        folder = sandbox.path(name)
        folder.mkdir(exist_ok=True)
        result = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True)
        if result.returncode:
            pytest.skip(f"a tmpfs cannot be mounted: {result.stderr.decode()}")
        mounted.append(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def open_shop(tmp_path: Path) -> Iterator[Callable[..., Shop]]:
    """Takes the arguments of a Shop. Its folder may be given as `folder`."""
    shops: list[Shop] = []

    def open_shop(*words: str, folder: Path = tmp_path, **more: str) -> Shop:
        shops.append(Shop(folder, *words, **more))
        return shops[-1]

    yield open_shop
    for shop in shops:
        shop.server_close()


@pytest.fixture
def shop(open_shop: Callable[..., Shop]) -> Shop:
    return open_shop()
