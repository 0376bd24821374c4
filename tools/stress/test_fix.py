"""`fix` with real pip and uv on small wheels: the whole cycle, worse results, kills and full disks."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from shop import HANGS, NEW, OLD, changes
from support import ROOT


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_whole_cycle(open_shop, installer):
    shop = open_shop(installer).stock().install("user")
    shop.publish("plain", "2")
    before, expected = shop.state(), {"ops": ("3", "2"), "user": ("3", "2"), "extra": (None, "1")}
    for flags, wanted in [(["--dry-run"], 0), ([], 1)]:
        code, repair = shop.fix(*flags)
        assert (code, changes(repair), repair["applied"], shop.state()) == (wanted, expected, False, before)

    repair = shop.mend()
    assert (changes(repair), repair["verdict"]) == (expected, "runs")
    shop.run_python("import ops.only_in_2")
    shop.tool("uv", "pip", "check", "-qp", shop.python)
    assert shop.fix("--yes")[1]["changes"] == []

    shop.files.clear()
    shutil.rmtree(shop.folder / "cache")
    shop.undo()
    assert shop.state() == before


def test_check_shows_the_plan_and_resolve_installs_with_an_undo(shop):
    before = shop.stock().install("user").state()
    shown = shop.run("check")
    assert shown.code == 1 and "These changes make" in shown.stdout and "Fix" not in shown.stdout
    assert shop.state() == before
    installed = shop.run("resolve", "ops", "--install", "--yes")
    assert installed.code == 0 and "now runs" in installed.stdout, installed.text
    shop.undo()
    assert shop.state() == before


def test_what_is_kept_stays(shop):
    assert "user 3 needs ops==3" in shop.stock().install("user").refusal("--yes", "--keep", "user")


def test_a_lost_file_is_put_back(shop):
    shop.stock().install("ops==1")
    (shop.site / "ops/k.so").unlink()
    before = shop.state()
    assert changes(shop.mend()) == {"ops": ("1", "1")}
    shop.undo()
    assert shop.state() == before


def test_a_dead_index_changes_nothing(shop):
    assert "127.0.0.1:1" in shop.stock().install("user").refusal(
        "--yes", "--index-url", "http://127.0.0.1:1/simple"
    )


@pytest.mark.parametrize("is_a_project", [False, True])
def test_retargeting_is_the_last_resort_and_only_on_request(shop, is_a_project):
    shop.publish("ops", "1", "cu11-37-two-files.so")
    shop.uv_project('"ops"') if is_a_project else shop.install("ops")
    shop.gpu, before = "K40", shop.state()
    shop.refusal("--yes")
    assert shop.mend("--retarget")["verdict"] == "runs"
    if is_a_project:
        shop.tool("uv", "sync", "--locked")
        assert shop.run("check").code == 0
    shop.undo()
    assert shop.state() == before


def plug_in_a_gpu(shop):
    """A stand-in for the driver, with one V100."""
    library = shop.folder / "driver/libcuda.so.1"
    library.parent.mkdir()
    shop.tool("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/fixtures/src/driver.c")
    shop.variables |= {"LD_LIBRARY_PATH": str(library.parent), "CC": "70"}
    shop.gpu = ""


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize(
    "code, words", [("raise ImportError('broken')", "ImportError: broken"), (HANGS, "did not end within")]
)
def test_a_result_that_no_longer_imports_is_taken_back(shop, has_gpu, code, words):
    shop.stock(code).install("user")
    if has_gpu:
        plug_in_a_gpu(shop)
    assert words in shop.refusal("--yes", HANG=str(shop.folder / "mark"), KERNELFIT_TRIAL_SECONDS="2")


def test_a_result_that_breaks_a_user_of_the_package_is_taken_back(shop):
    shop.publish("needy", "1", requires=["ops"], code="import ops.only_in_3")
    assert "`import needy` then failed" in shop.stock().install("needy").refusal("--yes")


@pytest.mark.parametrize("worked", [False, True])
def test_the_operation_on_the_gpu_is_tried_apart_from_the_import(shop, worked):
    """The fix is for `ops`. The operation of the framework beside it depends on the release of `ops`."""
    total = "8 if importlib.util.find_spec('ops.only_in_3') else 0" if worked else "0"
    ones = f"import importlib.util\nclass ones:\n def __init__(self, _): pass\n def sum(self): return {total}"
    shop.publish("cupy", "1", OLD, code=ones)
    shop.stock().install("ops", "cupy")
    plug_in_a_gpu(shop)
    code, repair = shop.fix("--yes")
    assert (code, repair["applied"]) == (1, not worked), repair
    assert "operation on the GPU" in repair["obstacles"][0]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_wheel_that_shares_files_with_a_removed_one_stays_whole(open_shop, installer):
    shop = open_shop(installer)
    for cuda in ("12", "13"):
        files = {"nvidia/__init__.py": b"", "nvidia/nccl/nccl.h": f"cu{cuda}".encode()}
        shop.publish(f"nvidia-nccl-cu{cuda}", "1", files=files)
    shop.publish("nvidia-nvtx-cu12", "1", files={"nvidia/__init__.py": b""})
    shop.publish("ops", "2", OLD, ["nvidia-nccl-cu12", "nvidia-nvtx-cu12"])
    shop.publish("ops", "3", NEW, ["nvidia-nccl-cu13"])
    before = shop.install("ops==2").install("ops==3").state()
    assert changes(shop.mend()) == {
        "ops": ("3", "2"),
        "nvidia-nccl-cu13": ("1", None),
        "nvidia-nccl-cu12": ("1", "1"),
    }
    assert (shop.site / "nvidia/nccl/nccl.h").read_text() == "cu12" and (
        shop.site / "nvidia/__init__.py"
    ).exists()
    shop.undo()
    assert shop.state() == before


def test_a_direct_dependency_is_never_removed_as_unneeded(open_shop):
    shop = open_shop("pip")
    for name in ("nvidia-ml-py", "nvidia-asked-cu13", "nvidia-unasked-cu13", "nvidia-new-cu12"):
        shop.publish(name, "1")
    shop.publish("ops", "2", OLD, ["nvidia-new-cu12"])
    shop.publish("ops", "3", NEW, ["nvidia-ml-py", "nvidia-asked-cu13", "nvidia-unasked-cu13"])
    shop.tool(shop.python, "-m", "pip", "install", "ops", "nvidia-asked-cu13")
    assert set(changes(shop.mend())) == {"ops", "nvidia-unasked-cu13", "nvidia-new-cu12"}
    requested = {path.parent.name.split("-")[0] for path in shop.site.glob("*/REQUESTED")}
    assert requested - {"pip", "setuptools"} == {"ops", "nvidia_asked_cu13"}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_disk_that_fills_at_any_point_loses_nothing(open_shop, sandbox, mount, installer):
    mount("disk", "size=64m")
    shop = open_shop(installer, folder=sandbox.path("disk")).stock("#" * 200_000).install("user")
    shop.variables["TMPDIR"] = str(sandbox.path("tmp"))
    before, ballast, outcomes = shop.state(), sandbox.path("disk/ballast"), set()
    for room in [0, 4, 8, 16, 32, 64, 128, 256, 320, 384, 512, 640, 4096]:
        disk = os.statvfs(shop.env)
        ballast.write_bytes(bytes(disk.f_bavail * disk.f_frsize - room * 1024))
        code, repair = shop.fix("--yes")
        assert code == 0 or "space" in repair["error"], (room, repair)
        outcomes.add(code)
        ballast.unlink()
        shop.undo()
        assert shop.state() == before, room
    assert outcomes == {0, 2}


def test_two_runs_do_not_interleave(shop):
    command = shop.stock().install("user").command("fix", "--json", "--yes")
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, env=shop.variables) for _ in "ab"]
    assert sorted(json.loads(run.communicate()[0])["applied"] for run in runs) == [False, True]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("flag", ["--yes", "--undo"])
def test_after_a_kill_an_undo_restores_everything(open_shop, installer, flag):
    shop = open_shop(installer).stock(fill=300).install("user")
    before, seconds = shop.state(), {}
    for own in ("--yes", "--undo"):
        start = time.monotonic()
        assert shop.fix(own)[0] == 0
        seconds[own] = time.monotonic() - start
    for tenth in range(1, 10):
        if flag == "--undo":
            shop.mend()
        run = shop.start(flag)
        time.sleep(seconds[flag] * tenth / 10)
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        shop.undo()
        assert shop.state() == before, f"killed at {tenth} tenths"


def test_the_toolkit_s_libraries_go_with_the_release_that_asked_for_them(shop):
    shop.publish("nvidia-curand", "10", NEW)
    shop.publish("cuda-toolkit", "13", requires=["nvidia-curand==10; extra == 'curand'"])
    shop.publish("ops", "2", OLD)
    shop.publish("ops", "3", NEW, ["cuda-toolkit[curand]==13"])
    assert changes(shop.install("ops").mend()) == {
        "ops": ("3", "2"),
        "cuda-toolkit": ("13", None),
        "nvidia-curand": ("10", None),
    }


def test_the_room_for_the_undo_counts_no_file_again_through_its_link(shop):
    shop.stock().install("ops")
    alone = shop.fix("--dry-run")[1]["kept_bytes"]
    (shop.site / "ops/link.bin").symlink_to("k.so")
    with open(shop.site / "ops-3.dist-info/RECORD", "a") as record:
        record.write("ops/link.bin,,\n")
    assert 0 < shop.fix("--dry-run")[1]["kept_bytes"] - alone < 50
