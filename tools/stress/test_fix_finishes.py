"""`fix` finishes the job: hooks for libraries, overwritten files, and packages that nothing helps."""

import shutil
import subprocess

import pytest
from shop import NEW, OLD, changes
from support import FIXTURES

# It stands for an extension module. Code that names ctypes' loader is taken to find its libraries.
LOADS = "import ctypes\ngetattr(ctypes, 'cdll'.upper())(__path__[0] + '/k.so')\n"


def compiled(shop, name, source, *flags):
    """A shared library, which later ones can be linked against."""
    folder = shop.folder / "cc"
    folder.mkdir(exist_ok=True)
    (folder / "in.c").write_text(source)
    words = ["cc", "in.c", "-shared", "-fPIC", "-o", name, f"-Wl,-soname,{name},--no-as-needed,-z,now", "-L."]
    subprocess.run([*words, *flags], cwd=folder, check=True)
    return (folder / name).read_bytes()


def publish_user(shop, library, *flags, requires=()):
    """`ops` has kernels for a T4, and calls a function of `library`."""
    function = library.removeprefix("lib").split(".")[0] + "Plan"
    fatbin = FIXTURES / "cu12-75-ptx75.fatbin"
    kernels = rf'__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"{fatbin}\"\n.text");'
    code = compiled(
        shop,
        "k.so",
        f"{kernels} void {function}(void); void run(void) {{ {function}(); }}",
        f"-l:{library}",
        *flags,
    )
    shop.publish(
        "ops",
        "1",
        requires=requires,
        code=LOADS,
        files={"ops/k.so": code},
    )
    shop.gpu = "T4"


def imports(shop):
    return (
        subprocess.run([shop.python, "-c", "import ops"], env=shop.variables, capture_output=True).returncode
        == 0
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_library_that_nothing_looks_for_is_installed_and_gets_a_hook(open_shop, installer):
    shop = open_shop(installer)
    del shop.variables["PYTHONDONTWRITEBYTECODE"]
    library = compiled(shop, "libcufft.so.11", "void cufftPlan(void) {}")
    shop.publish("nvidia-cufft-cu12", "11", files={"nvidia/cufft/lib/libcufft.so.11": library})
    publish_user(shop, "libcufft.so.11")
    shop.install("ops")
    assert not imports(shop)
    before = {path: hashed for path, hashed in shop.state().items() if "__pycache__" not in path.parts}

    repair = shop.mend()
    assert (changes(repair), repair["hooks"], repair["steps"]) == (
        {"nvidia-cufft-cu12": (None, "11")},
        ["ops"],
        [],
    )
    assert imports(shop) and "kernelfit" not in shop.tool("uv", "pip", "freeze", "-p", shop.python)
    assert "libcufft" not in shop.run_python("print(open('/proc/self/maps').read())")
    check = shop.run("check")
    assert check.code == 0 and "_kernelfit_ops.py" in check.stdout
    again = shop.fix("--yes")
    assert (again[0], again[1]["applied"]) == (0, False)

    moved = shutil.copytree(shop.env, shop.folder / "moved", symlinks=True)
    maps = shop.tool(moved / "bin/python", "-c", "import ops; print(open('/proc/self/maps').read())")
    assert f"{moved}/" in next(line for line in maps.splitlines() if "libcufft" in line)

    shop.undo()
    assert not list(shop.site.rglob("_kernelfit*")) and not imports(shop)
    assert {
        path: hashed for path, hashed in shop.state().items() if "__pycache__" not in path.parts
    } == before


def test_a_copy_on_the_search_path_no_longer_hides_the_environment_s_own_and_a_sync_keeps_that(shop):
    shop.write("system/in", "")
    (shop.project / "system/libcufft.so.11").write_bytes(
        compiled(shop, "libcufft.so.11", "void old(void) {}")
    )
    library = compiled(shop, "libcufft.so.11", "void cufftPlan(void) {}")
    shop.publish("nvidia-cufft-cu12", "11", files={"nvidia/cufft/lib/libcufft.so.11": library})
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../nvidia/cufft/lib"
    publish_user(shop, "libcufft.so.11", runpath, requires=["nvidia-cufft-cu12"])
    shop.uv_project('"ops"')
    shop.variables["LD_LIBRARY_PATH"] = str(shop.project / "system")
    before = shop.state()
    assert not imports(shop) and shop.fix("--dry-run")[0] == 0 and shop.state() == before

    repair = shop.mend("--offline")
    assert (repair["changes"], repair["hooks"], repair["files"]) == ([], ["ops"], [])
    shop.tool("uv", "sync", "--locked")
    assert imports(shop) and shop.run("check").code == 0

    hook = shop.site / "_kernelfit_ops.py"
    text = hook.read_text()
    hook.write_text(text + "# mine\n")
    assert "_kernelfit_ops.py has changed" in shop.refusal("--undo")
    hook.write_text(text)
    shop.undo()
    assert shop.state() == before


def test_files_that_another_wheel_has_overwritten_are_put_back(shop):
    path = "nvidia/nccl/lib/libnccl.so.2"
    shop.publish(
        "nvidia-nccl-cu11", "2.14", files={path: compiled(shop, "libnccl.so.2", "void old(void) {}")}
    )
    shop.publish(
        "nvidia-nccl-cu12",
        "2.20",
        files={path: compiled(shop, "libnccl.so.2", "void ncclPlan(void) {} int more[999] = {1};")},
    )
    publish_user(
        shop, "libnccl.so.2", "-Wl,-rpath,$ORIGIN/../nvidia/nccl/lib", requires=["nvidia-nccl-cu12==2.20"]
    )
    shop.install("ops").install("--no-deps", "nvidia-nccl-cu11")
    before = shop.state()
    assert not imports(shop)
    assert changes(shop.mend()) == {"nvidia-nccl-cu12": ("2.20", "2.20")} and imports(shop)
    shop.undo()
    assert shop.state() == before


def test_a_package_that_nothing_helps_is_named_and_blocks_nothing(shop):
    shop.stock().publish("stuck", "1", NEW, ["ops==3"])
    shop.install("stuck")
    code, repair = shop.fix("--dry-run")
    assert (code, changes(repair)["ops"]) == (1, ("3", "2")) and "stuck 1 stays" in repair["obstacles"][0]
    code, repair = shop.fix("--yes")
    assert (code, repair["applied"], shop.versions()["ops"], shop.versions()["stuck"]) == (1, True, "2", "1")

    shop.undo()
    repair = shop.mend("--ignore", "stuck")
    assert repair["verdict"] == "runs" and "stuck 1 is left as it is" in " ".join(repair["notes"])
    assert shop.fix("--ignore", "stuck")[0] == 0 and shop.fix()[0] == 1
    assert "no such package" in shop.refusal("--ignore", "absent")


def test_a_pure_python_wheel_takes_the_place_of_kernels_that_cannot_run(shop):
    shop.publish("quant", "1", NEW)
    shop.publish("quant", "1")
    shop.publish("ops", "1", OLD)
    before = shop.install("quant", "ops").state()
    assert "-any.whl" in shop.run("check", "--json").json()["findings"][0]["fixes"][0]["command"]
    assert changes(shop.mend()) == {"quant": ("1", "1")} and not (shop.site / "quant/k.so").exists()
    shop.undo()
    assert shop.state() == before


@pytest.mark.parametrize("is_declared", [False, True])
def test_xformers_is_removed_where_no_release_runs_unless_the_project_asks_for_it(shop, is_declared):
    shop.publish("xformers", "1", NEW)
    shop.publish("ops", "1", OLD)
    if is_declared:
        assert "xformers" in shop.uv_project('"ops", "xformers"').refusal("--yes")
    else:
        shop.install("ops", "xformers")
        assert changes(shop.mend()) == {"xformers": ("1", None)}
        shop.undo()
    assert "xformers" in shop.versions()


def test_a_release_that_is_reported_to_crash_is_passed_over(shop):
    shop.publish("xformers", "0.0.30", NEW)
    for version in ("0.0.32", "0.0.33"):
        shop.publish("xformers", version, "cu13-90a-100f-120.so")
    shop.install("xformers==0.0.30").gpu = "5070"
    assert changes(shop.fix("--dry-run")[1]) == {"xformers": ("0.0.30", "0.0.33")}


def test_a_side_package_that_never_loaded_does_not_undo_the_fix(shop):
    """Its one release imports without its library, and the other says that the library is missing."""
    compiled(shop, "libabsent.so.1", "void absentPlan(void) {}")
    fatbin = FIXTURES / "cu12-75-ptx75.fatbin"
    kernels = rf'__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"{fatbin}\"\n.text");'
    source = f"{kernels} void absentPlan(void); void PyInit__C(void) {{ absentPlan(); }}"
    files = {"comfy_kitchen/_C.abi3.so": compiled(shop, "k.so", source, "-l:libabsent.so.1")}
    shop.stock().publish("comfy-kitchen", "3", requires=["ops==3"], files=files)
    shop.publish("comfy-kitchen", "2", requires=["ops==2"], files=files, code="raise OSError('absent')")
    shop.install("comfy-kitchen")
    assert changes(shop.mend())["comfy-kitchen"] == ("3", "2")
