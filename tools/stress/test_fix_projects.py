"""The project's own tool is the authority: after a fix, its next sync keeps the environment running."""

import platform
import shutil

import pytest
from shop import BACKEND, BUILD_SYSTEM, NEW, OLD, PYTHON, Conversation, changes, head, tree

HERE = f"sys_platform == 'linux' and platform_machine == '{platform.machine()}'"


def assert_kept_by(shop, *sync):
    """Fixes the project, syncs it, and takes the fix back. Returns pyproject.toml as the fix left it."""
    lock = "uv.lock" if sync[0] == "uv" else "poetry.lock"
    before = [shop.read(), shop.read(lock), shop.versions()]
    repair = shop.mend()
    assert str(shop.project / lock) in repair["files"]
    text, versions = shop.read(), shop.versions()
    shop.tool(*sync)
    assert shop.run("check").code == 0 and shop.versions().items() <= versions.items()
    shop.undo()
    assert [shop.read(), shop.read(lock), shop.versions()] == before
    return text


UV = {
    "a pin of another package": ('"user"', "", '["user==2"]'),
    "an extra's pin": ('"wrapper[gpu]"', "", '"wrapper[gpu]==2"'),
    "a constraint": ('"ops"', '[tool.uv]\nconstraint-dependencies = ["ops!=2"]\n', '["ops==1"]'),
    "an override": (
        '"user"',
        '[tool.uv]\noverride-dependencies = ["ops==3"]\n',
        'override-dependencies = ["ops==2"]',
    ),
    "a loose override": (
        '"ops"',
        '[tool.uv]\noverride-dependencies = ["ops"]\n',
        'override-dependencies = ["ops==2"]',
    ),
    "a group": (
        "",
        '[dependency-groups]\ndev = ["ops>=3"]\n',
        'dependencies = []\n[dependency-groups]\ndev = ["ops==2"]',
    ),
    "another platform": (
        f""""ops==1; sys_platform == 'darwin'", "ops==3; {HERE}\"""",
        """[project.optional-dependencies]\nwin = ["ops>=3; sys_platform == 'win32'"]\n""",
        f"""["ops==1; sys_platform == 'darwin'", "ops==2; {HERE}"]\n"""
        '[project.optional-dependencies]\nwin = ["ops>=3;',
    ),
    "comments": (
        '"loose"',
        '[tool.uv]\nconstraint-dependencies = [\n  "ops==3", # first\n  "plain<9", # second\n]\n',
        '[\n  "ops==2", # first\n  "plain<9", # second\n]',
    ),
    "a comment on the last line": (
        '"loose"',
        '[tool.uv]\nconstraint-dependencies = [\n  "plain<9" # last\n]\n',
        f'[\n  "plain<9", # last\n  "ops==2; {HERE}"\n]',
    ),
    "an inline table": (
        '"loose"',
        "[tool]\nuv = { package = false }\n",
        f'constraint-dependencies = ["ops==2; {HERE}"] }}',
    ),
    "a bound that another release meets": ('"ops!=2"', "", '["ops==1"]'),
}


def stocked(shop):
    shop.stock().publish("loose", "1", requires=["ops"])
    for version in "23":
        shop.publish(
            "wrapper", version, requires=[f"ops=={version}; extra == 'gpu'"], files=provides_gpu(version)
        )
    return shop


def provides_gpu(version):
    text = f"Metadata-Version: 2.1\nName: wrapper\nVersion: {version}\nProvides-Extra: gpu\n"
    text += f"Requires-Dist: ops=={version}; extra == 'gpu'\n"
    return {f"wrapper-{version}.dist-info/METADATA": text.encode()}


@pytest.mark.parametrize("layout", UV)
def test_a_uv_project_keeps_the_repair(shop, layout):
    needs, more, expected = UV[layout]
    assert expected in assert_kept_by(stocked(shop).uv_project(needs, more), "uv", "sync", "--locked")


OF_POETRY = f'[tool.poetry.dependencies]\npython = "~{PYTHON}"\n'
POETRY = {
    "its own table": (OF_POETRY + 'user = "*"\n', 'user = "2"'),
    "a project table": (head('"user"'), '["user==2"]'),
    "a group": (
        OF_POETRY + '[tool.poetry.group.train.dependencies]\nops = "3"\n',
        OF_POETRY + '[tool.poetry.group.train.dependencies]\nops = "2"\n',
    ),
    "a package that comes through another": (
        OF_POETRY + 'loose = "*"\n',
        "[tool.poetry.group.kernelfit]\noptional = true",
    ),
    "a list of platforms": (
        OF_POETRY + 'ops = [\n  { version = "1", platform = "darwin", source = "shop" }, # mac\n'
        '  { version = ">=3 <4", platform = "linux", source = "shop" },\n]\n',
        '{ version = "1", platform = "darwin", source = "shop" }, # mac\n'
        '  { version = "2", platform = "linux", source = "shop" },',
    ),
}


@pytest.mark.parametrize("layout", POETRY)
def test_a_poetry_project_keeps_the_repair(shop, layout):
    tables, expected = POETRY[layout]
    assert expected in assert_kept_by(stocked(shop).poetry_project(tables), "poetry", "sync")


def test_poetry_s_own_environment_is_mended_from_the_project_s_folder(shop):
    shop.env.rename(shop.folder / "unused")
    stocked(shop).poetry_project(OF_POETRY + 'user = "*"\n')
    shop.env = shop.folder / shop.tool("poetry", "env", "info", "--path")
    assert "folder of its project" in shop.refusal("--yes")
    shop.tool(*shop.command("fix", "--yes"))
    shop.tool("poetry", "sync")
    assert shop.versions()["ops"] == "2"


def test_a_workspace_and_its_path_sources_lock_in_the_copy(shop):
    """`beside` has a dynamic version, so locking runs its backend, which writes into its folder."""
    shop.stock().package("packages/member", "member", '"ops>=3"')
    shop.write(
        "../beside/pyproject.toml",
        head("", "beside").replace('version = "0.1"', 'dynamic = ["version"]') + BUILD_SYSTEM,
    )
    shop.write("../beside/backend.py", BACKEND)
    shop.publish("linked", "1", on="links")
    tables = (
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n[tool.uv.sources]\nmember = { workspace = true }\n'
    )
    tables += 'beside = { path = "../beside", editable = true }\nlinked = { index = "links" }\n'
    tables += '[[tool.uv.index]]\nname = "links"\nurl = "../wheels/links"\nformat = "flat"\nexplicit = true\n'
    shop.uv_project('"member", "beside", "linked"', tables)
    (shop.folder / "beside/built.txt").unlink()
    log, beside = shop.folder / "backend.log", tree(shop.folder / "beside")
    shop.variables |= {"BACKEND_LOG": str(log), "UV_NO_CACHE": "1"}

    assert (shop.run("check").code, shop.fix("--dry-run")[0], shop.fix()[0]) == (1, 0, 1)
    talk = Conversation(shop)
    talk.question()
    talk.answer("n")
    assert (talk.end()[0], log.exists()) == (1, False)

    repair = shop.mend()
    assert repair["files"] == [
        str(shop.project / "packages/member/pyproject.toml"),
        str(shop.project / "uv.lock"),
    ]
    assert log.exists() and tree(shop.folder / "beside") == beside
    assert list((shop.folder / "tmp").glob(".kernelfit*")) == []
    shop.tool("uv", "sync", "--locked")
    assert shop.run("check").code == 0


def test_a_poetry_project_s_path_sources_lock_in_the_copy(shop):
    shop.package("../beside", "beside", "")
    shop.package("../far", "far", "")
    entries = f'ops = "*"\nbeside = {{ path = "../beside" }}\nfar = {{ path = "{shop.folder / "far"}" }}\n'
    shop.stock().poetry_project(OF_POETRY + entries).mend()
    assert 'url = "../beside"' in shop.read("poetry.lock") and 'url = "../far"' in shop.read("poetry.lock")
    shop.tool("poetry", "sync")
    assert shop.run("check").code == 0


def test_a_project_that_does_not_lock_is_left_alone_with_the_tool_s_reason(shop):
    """Only an extra that is not installed holds `ops` at 3."""
    shop.stock().publish("strict", "1", requires=["ops>=3"])
    shop.uv_project('"ops"', '[project.optional-dependencies]\nmore = ["strict"]\n')
    words = shop.refusal("--yes")
    assert "uv cannot lock" in words and "strict" in words and ".kernelfit-part" not in words


def test_a_constraint_that_leaves_no_release_is_not_edited(shop):
    shop.stock().uv_project('"ops"', '[tool.uv]\nconstraint-dependencies = ["ops>=3"]\n')
    assert "No set of published wheels" in shop.refusal("--yes")


def test_a_lock_that_moves_more_than_was_shown_is_asked_about_again(shop):
    shop.stock().publish("docs", "1")
    shop.publish("docs", "2", requires=["ops>=3"])
    shop.uv_project('"ops"', '[project.optional-dependencies]\nmore = ["docs"]\n')
    before = shop.state()
    talk = Conversation(shop)
    assert "docs" not in talk.question()
    talk.answer("y")
    assert "docs 1 in place of 2" in talk.question()
    talk.answer("n")
    assert (talk.end()[0], shop.state()) == (1, before)


@pytest.mark.parametrize("newest, outcome", [(OLD, 0), (NEW, 1)])
def test_the_set_that_the_tool_locks_is_judged(shop, newest, outcome):
    """The project takes the lowest release of what is new, where the plan takes the highest."""
    shop.publish("xformers", "1", newest)
    shop.publish("xformers", "2", OLD)
    shop.publish("ops", "2", OLD, ["xformers"])
    shop.publish("ops", "3", NEW)
    shop.uv_project('"ops>=3"', '[tool.uv]\nresolution = "lowest"\n')
    if outcome:
        assert "does not run" in shop.refusal("--yes")
    else:
        assert changes(shop.mend())["xformers"] == (None, "1")


@pytest.mark.parametrize("tool", ["uv", "uv's first index", "poetry"])
def test_a_source_that_holds_the_builds_for_cpus_is_moved(shop, tool):
    shop.publish("xformers", "1+cpu", "cpu.so", on="cpu")
    shop.publish("xformers", "1", OLD)
    if tool == "poetry":
        source = f'[[tool.poetry.source]]\nname = "cpu"\nurl = "{shop.index("cpu")}"\npriority = "explicit"\n'
        shop.poetry_project(OF_POETRY + 'xformers = { version = "*", source = "cpu" }\n' + source)
        assert_kept_by(shop, "poetry", "sync")
        return
    index = f'[[tool.uv.index]]\nname = "cpu"\nurl = "{shop.index("cpu")}"\n'
    source = 'explicit = true\n[tool.uv.sources]\nxformers = [{ index = "cpu" }]\n' if tool == "uv" else ""
    assert_kept_by(shop.uv_project('"xformers"', index + source), "uv", "sync", "--locked")


def test_a_library_that_the_project_asks_for_stays(shop):
    shop.publish("nvidia-nvtx-cu13", "1")
    shop.publish("ops", "2", OLD)
    shop.publish("ops", "3", NEW, ["nvidia-nvtx-cu13"])
    assert changes(shop.uv_project('"ops", "nvidia-nvtx-cu13"').mend()) == {"ops": ("3", "2")}


def test_a_second_environment_does_not_edit_the_project(shop):
    shop.stock().uv_project('"user"')
    before = [shop.read(), shop.read("uv.lock")]
    shop.env = shop.project / "scratch"
    shop.tool("uv", "venv", "-p", shop.project / ".venv/bin/python", shop.env)
    assert shop.install("user").mend()["files"] == []
    assert [shop.read(), shop.read("uv.lock")] == before
    shop.undo()
    assert shop.mend(UV_PROJECT_ENVIRONMENT="scratch")["files"] != []


def test_a_file_from_windows_keeps_its_line_ends(shop):
    shop.stock().write("pyproject.toml", "\ufeff" + head('"user"').replace("\n", "\r\n"))
    shop.tool("uv", "sync")
    expected = "\ufeff" + head('"user==2"').replace("\n", "\r\n")
    assert assert_kept_by(shop, "uv", "sync", "--locked") == expected


def test_an_edit_that_is_saved_while_the_question_waits_stays(shop):
    talk = Conversation(shop.stock().uv_project('"user"'))
    talk.question()
    shop.write("pyproject.toml", shop.read() + "\n[tool.ruff]\nline-length = 99\n")
    talk.answer("y")
    assert talk.end()[0] == 0
    assert shop.read() == head('"user==2"') + "\n[tool.ruff]\nline-length = 99\n"


def test_an_edit_that_is_saved_during_the_fix_stays(shop):
    shop.stock(f"open({str(shop.project / 'pyproject.toml')!r}, 'a').write('# mine')").uv_project('"ops"')
    before = tree(shop.env)
    code, answer = shop.fix("--yes")
    assert code == 2 and "pyproject.toml has changed" in answer["error"]
    assert (shop.read(), tree(shop.env)) == (head('"ops"') + "# mine", before)


def test_a_pin_that_another_platform_cannot_take_is_for_this_one_alone(shop):
    shop.stock().publish("mac", "1", requires=["ops>=3"])
    shop.uv_project('''"ops>=3", "mac; sys_platform == 'darwin'"''')
    assert f"ops==2 ; {HERE}" in assert_kept_by(shop, "uv", "sync", "--locked")


def test_a_backend_does_not_write_into_the_project(shop):
    shop.write(
        "pyproject.toml", head('"ops"').replace('version = "0.1"', 'dynamic = ["version"]') + BUILD_SYSTEM
    )
    shop.stock().write("backend.py", BACKEND)
    shop.tool("uv", "sync")
    shop.write("built.txt", "mine" * 200_000)
    shop.mend()
    assert shop.read("built.txt") == "mine" * 200_000


def test_of_two_lock_files_that_of_the_installing_tool_is_written(shop):
    shop.stock().poetry_project(head('"ops"')).tool("uv", "lock")
    assert "also has a uv.lock" in str(shop.mend()["notes"])
    shop.tool("poetry", "install")
    assert shop.versions()["ops"] == "2"


def test_the_project_is_locked_with_the_options_that_it_was_locked_with(shop):
    shop.stock().publish("plain", "2")
    option = ["--resolution", "lowest-direct"]
    assert "plain" not in changes(shop.uv_project('"ops>=3", "plain>=1"', "", *option).mend())
    shop.tool("uv", "sync", "--locked", *option)


@pytest.mark.parametrize("variable", ["UV_FROZEN", "UV_LOCKED"])
def test_a_setting_against_locking_is_named(shop, variable):
    assert variable in shop.stock().uv_project('"ops"').refusal("--yes", **{variable: "1"})


def test_a_package_that_is_installed_while_the_tool_locks_is_not_broken(shop):
    uv = shutil.which("uv")
    script = f'#!/bin/sh\n[ "$1" != lock ] || {uv} pip install -q -p {shop.python} user\nexec {uv} "$@"\n'
    shop.stock().uv_project('"ops"').write("../bin/uv", script).chmod(0o755)
    code, answer = shop.fix("--yes", PATH=f"{shop.folder}/bin:{shop.variables['PATH']}")
    assert (code, shop.versions()["ops"]) == (2, "3") and "user-3.dist-info" in answer["error"]


def test_a_lock_that_would_take_a_repair_by_hand_back_is_named(shop):
    code, repair = shop.stock().uv_project('"ops"').install("ops==2").fix("--yes")
    assert (code, repair["changes"]) == (0, []) and "lock file has ops 3" in repair["notes"][0]


def test_an_extra_s_pin_holds_outside_a_project_too(shop):
    assert changes(stocked(shop).install("wrapper[gpu]").mend())["wrapper"] == ("3", "2")
