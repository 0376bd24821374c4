"""Nothing that the user did later is lost, by a recovery or by an undo."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from shop import HANGS, NEW, OLD, PYTHON, Conversation, head, tree


def test_an_interrupted_fix_is_mentioned_and_is_taken_back_only_when_agreed_to(shop):
    shop.stock(HANGS).publish("late", "1")
    shop.uv_project('"user"').interrupt_the_import()
    assert "cut short" in shop.run("check").stdout and "cut short" in shop.run("check", "--json").stdout
    shop.tool("uv", "add", "late")
    shop.write("pyproject.toml", shop.read() + "\n[tool.ruff]\n")
    before = shop.state()

    assert shop.fix()[0] == 1
    talk = Conversation(shop)
    assert "cut short" in talk.question()
    talk.answer("n")
    assert (talk.end()[0], shop.state()) == (1, before)

    shop.mend()
    shop.tool("uv", "sync", "--locked")
    assert "[tool.ruff]" in shop.read() and shop.versions()["late"] == "1"
    assert "cut short" not in shop.run("check").stdout


def test_a_patch_after_an_interrupted_fix_stays(shop):
    shop.stock(HANGS).install("user").interrupt_the_import()
    (shop.site / "ops/only_in_2.py").write_text("mine = 1")
    assert "only_in_2.py has changed" in shop.refusal("--undo")
    code, repair = shop.fix("--yes")
    assert code == 1 and "is not taken back" in repair["obstacles"][0]
    assert (shop.site / "ops/only_in_2.py").read_text() == "mine = 1"


def test_a_recovery_leaves_what_the_fix_had_not_yet_written(shop):
    shop.stock(HANGS).uv_project('"ops"').interrupt_the_import()
    shop.tool("uv", "add", "ops==2")
    before = [shop.read(), shop.read("uv.lock")]
    shop.undo()
    assert [shop.read(), shop.read("uv.lock")] == before


def test_a_script_that_was_written_after_an_interrupted_fix_stays(shop):
    shop.publish("ops", "2", OLD, code=HANGS)
    shop.publish("ops", "3", NEW, files={"ops-3.data/scripts/old": b"#!/bin/sh"})
    shop.install("ops").interrupt_the_import()
    (shop.env / "bin/old").write_text("mine")
    assert "bin/old has changed" in shop.refusal("--undo")


@pytest.mark.parametrize("ending", ["", "raise ImportError"])
def test_a_package_that_rewrites_its_own_file_on_import_is_no_obstacle(shop, ending):
    code = f"open(__path__[0] + '/cache.json', 'w').write('[1]')\n{ending}"
    shop.publish("ops", "2", OLD, code=code, files={"ops/cache.json": b"[]"})
    shop.publish("ops", "3", NEW)
    before = shop.install("ops").state()
    assert shop.fix("--yes")[0] == bool(ending)
    shop.undo()
    assert shop.state() == before


@pytest.mark.parametrize("old, new", [("ops/data", "ops/data/x.py"), ("ops/data/x.py", "ops/data")])
def test_a_file_may_become_a_folder(shop, old, new):
    shop.publish("ops", "2", OLD, files={new: b"2"})
    shop.publish("ops", "3", NEW, files={old: b"3"})
    before = shop.install("ops").state()
    shop.mend()
    shop.undo()
    assert shop.state() == before


def test_a_change_to_the_environment_while_the_question_waits_stays(shop):
    talk = Conversation(shop.stock().install("ops"))
    talk.question()
    (shop.site / "ops/only_in_3.py").write_text("mine = 1")
    before = shop.state()
    talk.answer("y")
    code, text = talk.end()
    assert (code, shop.state()) == (2, before) and "only_in_3.py" in text


def python_of_links(base):
    """A Python with a site-packages folder of its own. Returns its program, and that folder."""
    site = base / f"lib/python{PYTHON}/site-packages"
    site.mkdir(parents=True)
    for entry in (Path(sys.base_prefix) / f"lib/python{PYTHON}").iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (site.parent / entry.name).symlink_to(entry)
    (base / "bin").mkdir()
    return str(shutil.copy(Path(sys.executable).resolve(), base / "bin/python")), site


def test_a_package_in_the_user_s_own_folder_is_replaced_there(shop, tmp_path):
    shop.env = tmp_path / "base"
    python, site = python_of_links(shop.env)
    shop.stock().tool(python, "-m", "ensurepip")
    shop.tool(python, "-m", "pip", "install", "--user", "ops")
    before = tree(tmp_path / "home/.local"), tree(site)
    shop.mend()
    assert (
        "/.local/" in shop.run_python("import ops.only_in_2; print(ops.__file__)") and tree(site) == before[1]
    )
    shop.undo()
    assert (tree(tmp_path / "home/.local"), tree(site)) == before

    shop.install("ops==1", "--target", site)
    (site / "ops-1.dist-info/INSTALLER").write_text("conda")
    assert "conda has installed another copy of ops" in shop.refusal("--yes")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_base_python_is_never_written(open_shop, tmp_path, installer):
    python, site = python_of_links(tmp_path / "base")
    shop = open_shop(installer, "--system-site-packages", python=python).stock()
    shop.install("plain").install("ops", "--target", site)
    assert shop.run_python("import ops; print(ops.__file__)").startswith(str(site))
    before = shop.state()
    shop.mend()
    shop.publish("ops", "4", NEW)
    shop.install("ops==4", "--target", site)
    later = tree(site)
    shop.undo()
    assert (tree(site), shop.state()) == (later, before)


@pytest.mark.parametrize(
    "change", ["another release", "a build", "a patch", "a file in the old one's place", "an uninstall"]
)
def test_an_undo_that_would_lose_later_work_is_refused(shop, change):
    shop.stock().install("ops").mend()
    if change == "another release":
        shop.install("ops==1")
    elif change == "a build":
        shop.install("--reinstall", shop.publish("ops", "2", OLD, on=None))
    elif change == "an uninstall":
        shop.tool("uv", "pip", "uninstall", "ops")
    else:
        (shop.site / ("ops/only_in_2.py" if change == "a patch" else "ops/only_in_3.py")).write_text(
            "mine = 1"
        )
    for flags in (["--undo"], ["--undo", "--dry-run"]):
        words = shop.refusal(*flags)
        assert "has changed since the fix" in words and "ops" in words


def test_the_same_wheel_installed_again_is_no_later_work(shop):
    before = shop.stock().install("ops").state()
    shop.mend()
    shop.install("--reinstall", "--compile-bytecode", "--no-deps", "ops==2")
    shop.undo()
    assert {
        path: content for path, content in shop.state().items() if "__pycache__" not in path.parts
    } == before


def test_what_a_later_package_needs_stays(shop):
    shop.publish("late", "1", requires=["extra"], code="import extra")
    shop.stock().install("ops").mend()
    assert "extra stays" in shop.install("late").undo()["notes"][0]
    shop.run_python("import late, ops.only_in_3")


def test_what_a_later_package_needs_through_an_extra_counts(shop):
    shop.publish("late", "1", requires=["extra; extra == 'more'"])
    shop.publish("strict", "1", requires=["ops<3; extra == 'more'"])
    shop.stock().install("ops").mend()
    assert "strict was installed after" in shop.install("strict[more]").refusal("--undo")
    shop.tool("uv", "pip", "uninstall", "strict")
    assert "extra stays" in shop.install("late[more]").undo()["notes"][0]


def test_a_package_that_was_installed_again_with_other_needs_counts(shop):
    shop.stock().package("../lib", "lib", '"ops"')
    shop.install("-e", "../lib").mend()
    shop.package("../lib", "lib", '"ops<3"')
    assert "lib was installed after" in shop.install("-e", "../lib").refusal("--undo")


def test_an_undo_says_what_the_old_release_no_longer_gets(shop):
    shop.publish("plain", "1")
    shop.publish("ops", "2", OLD, ["plain"])
    shop.publish("ops", "3", NEW, ["plain<2"])
    shop.install("ops").mend()
    shop.publish("plain", "2")
    assert "ops 3 needs plain<2" in shop.install("plain==2").undo()["notes"][0]


def test_an_undo_that_would_break_a_later_package_is_refused(shop):
    shop.stock().install("ops").mend()
    assert "user was installed after the fix and needs ops==2" in shop.install("user==2").refusal("--undo")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_what_an_install_overwrites_comes_back(open_shop, installer):
    shop = open_shop(installer)

    def shared(name, version):
        scripts = f"[console_scripts]\nrun = {name}:main\n"
        return {
            f"{name}-{version}.dist-info/entry_points.txt": scripts.encode(),
            f"{name}-{version}.data/scripts/tool": f"#!python\n# {name}".encode(),
            f"{name}-{version}.data/data/share/notes.txt": name.encode(),
            "common.py": f"# {name}".encode(),
        }

    shop.publish("other", "1", files=shared("other", "1"))
    shop.publish("ops", "2", OLD, files=shared("ops", "2"))
    shop.publish("ops", "3", NEW)
    shop.install("ops", "other")
    # What an earlier `setup.py develop` has left.
    (shop.site / "ops.egg-link").write_text("/nowhere\n.")
    (shop.site / "easy-install.pth").write_text("/nowhere\n")
    before = shop.state()
    shop.mend()
    assert "ops" in (shop.env / "bin/run").read_text()
    shop.undo()
    assert shop.state() == before


@pytest.mark.parametrize("tool", ["uv", "poetry"])
@pytest.mark.parametrize("need", ["ops==3", "ops"])
def test_later_work_in_the_project_is_merged(shop, tool, need):
    """Under the loose need, the fix pins a package that the project does not name."""
    shop.stock().publish("late", "1", requires=["extra"])
    shop.publish("lib", "3", requires=[need])
    shop.publish("lib", "2", requires=["ops==2"])
    shop.package("../beside", "beside", "")
    needs = f'"lib", "beside @ {(shop.folder / "beside").as_uri()}"'
    shop.uv_project(needs) if tool == "uv" else shop.poetry_project(head(needs))
    shop.mend()
    shop.publish("plain", "2")
    shop.tool(
        *(
            ["uv", "sync", "--upgrade-package", "plain"]
            if tool == "uv"
            else ["poetry", "update", "--no-cache", "plain"]
        )
    )
    shop.tool(tool, "add", "late")
    shop.write("pyproject.toml", shop.read() + "\n[tool.ruff] # mine\n")
    before = shop.state()
    assert f"{tool}.lock" in shop.run("fix", "--undo", "--dry-run").stdout and shop.state() == before
    shop.undo()
    expected = {"lib": "3", "beside": "0.1", "ops": "3", "plain": "2", "late": "1", "extra": "1"}
    assert (
        shop.versions() == expected
        and "[tool.ruff] # mine" in shop.read()
        and "kernelfit" not in shop.read()
        and "==2" not in shop.read()
    )
    shop.tool(*(["uv", "sync", "--locked"] if tool == "uv" else ["poetry", "sync"]))
    assert shop.versions() == expected


def test_an_edit_of_the_fix_s_own_pin_is_not_overwritten(shop):
    shop.stock().uv_project('"user"').mend()
    shop.write("pyproject.toml", head('"user<3"'))
    assert "pyproject.toml has changed since the fix, at project.dependencies" in shop.refusal("--undo")


@pytest.mark.parametrize("how", ["moved", "moved with the project", "copied"])
def test_an_environment_that_was_moved_can_be_undone(shop, how):
    before = shop.stock().uv_project('"user"').read()
    shop.mend()
    after = shop.read()
    if how == "moved with the project":
        shop.project = shop.project.rename(shop.folder / "elsewhere")
        shop.env = shop.project / ".venv"
    elif how == "moved":
        shop.env = shop.env.rename(shop.folder / "elsewhere")
    else:
        shop.env = shutil.copytree(shop.env, shop.folder / "elsewhere", symlinks=True)
    shop.undo()
    assert (shop.versions()["ops"], shop.read()) == ("3", after if how == "copied" else before)


def fix_in_format_1(shop):
    """Fixes as the release that wrote format 1 did. KERNELFIT_FORMAT_1 may name that release's program."""
    if "KERNELFIT_FORMAT_1" in os.environ:
        command = [os.environ["KERNELFIT_FORMAT_1"], *shop.command("fix", "--yes")[1:]]
        subprocess.run(command, env=shop.variables, check=True)
        return
    texts = [shop.read(), shop.read("uv.lock")]
    shop.mend()
    # It left the locking to the user.
    shop.write("uv.lock", texts[1])
    folder = shop.env / ".kernelfit/undo-v1/1"
    new = json.loads((folder / "journal.json").read_text())
    old = {
        "schema": 1,
        "state": "applied",
        "changes": [
            {key: change[key] for key in ("name", "from", "to", "reason", "bytes", "by_conda")}
            for change in new["changes"]
        ],
        "saved": new["saved"],
        "incoming": [path for path, _ in new["brought"] if path not in new["saved"]],
        "entries": new["entries"],
        "edits": [
            {"path": "../pyproject.toml", "before": texts[0], "after": shop.read()},
            {"path": "../uv.lock", "before": texts[1], "after": None},
        ],
    }
    shutil.rmtree(folder / "project")
    (folder / "journal.json").write_text(json.dumps(old))
    (folder / "journal.json").chmod(0o644)


@pytest.mark.parametrize("later", ["nothing", "a sync", "an upgrade", "a patch", "a build"])
def test_a_journal_of_format_1_still_undoes(shop, later):
    before = shop.stock().uv_project('"user"').state()
    fix_in_format_1(shop)
    shop.publish("plain", "2")
    if later in ("a patch", "a build"):
        if later == "a patch":
            (shop.site / "ops/only_in_2.py").write_text("mine = 1")
        else:
            shop.install("--reinstall", "--no-deps", shop.publish("ops", "2", OLD, on=None))
        assert "has changed since the fix" in shop.refusal("--undo")
        return
    if later != "nothing":
        shop.tool("uv", "sync", *(["--upgrade-package", "plain"] if later == "an upgrade" else []))
    shop.undo()
    if later == "an upgrade":
        shop.tool("uv", "sync", "--locked")
        assert shop.versions() == {"user": "3", "ops": "3", "plain": "2"}
    else:
        assert shop.state() == before


def test_a_journal_of_format_1_becomes_private(shop):
    fix_in_format_1(shop.stock().uv_project('"user"'))
    shop.publish("more", "2", OLD)
    shop.publish("more", "3", NEW)
    shop.install("more").mend()
    assert stat.S_IMODE((shop.env / ".kernelfit/undo-v1/1/journal.json").stat().st_mode) == 0o600
