"""A package comes from where it came from: `fix` never installs a stranger's namesake."""

import json
import subprocess

import pytest
from shop import NEW, OLD, PYTHON, changes
from support import PROGRAM


def private_ops(shop):
    """The public index has an unrelated `ops` 2.5, which runs, and leaves a mark when it is imported."""
    shop.publish("ops", "2", OLD, on="private")
    shop.publish("ops", "3", NEW, on="private")
    shop.publish("ops", "2.5", OLD, code=f"open({str(shop.folder / 'stranger')!r}, 'w')")
    return shop


def assert_ours(shop, repair):
    assert [change["index"] for change in repair["changes"] if change["name"] == "ops"] == [
        shop.index("private")
    ]
    assert (shop.run_python("import ops; print(ops.ORIGIN)"), shop.versions()["ops"]) == ("private", "2")
    assert not (shop.folder / "stranger").exists()


@pytest.mark.parametrize("layout", ["explicit", "first", "flat", "member", "extra"])
def test_a_uv_project_s_own_index_serves_the_package(shop, layout):
    private_ops(shop)
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{shop.index("private")}"\n'
    source = 'explicit = true\n[tool.uv.sources]\nops = { index = "own" }\n'
    if layout == "flat":
        shop.files["/private"] = shop.files["/private/ops/"]
        shop.reply = lambda request: as_html(request.answer(), request.path == "/private")
        shop.uv_project('"ops"', f'{index}format = "flat"\n')
    elif layout == "member":
        shop.package("member", "member", '"ops"', index + source)
        shop.uv_project("", '[tool.uv.workspace]\nmembers = ["member"]\n', "--all-packages")
    elif layout == "extra":
        extra = '[project.optional-dependencies]\ngpu = ["ops"]\n'
        shop.uv_project("", extra + index + source.replace(" }", ', extra = "gpu" }'), "--all-extras")
    else:
        shop.uv_project('"ops"', index + (source if layout == "explicit" else ""))
    assert f"From {shop.index('private')}: ops" in shop.run("fix", "--dry-run").stdout
    repair = shop.mend()
    shop.tool("uv", "sync", "--locked", "--all-extras", "--all-packages")
    assert_ours(shop, repair)


def as_html(reply, is_html):
    if is_html:
        reply.headers["Content-Type"] = "text/html"
    return reply


@pytest.mark.parametrize("priority", ["primary", "explicit"])
def test_a_poetry_project_s_own_source_serves_the_package(shop, priority):
    source = (
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{shop.index("private")}"\npriority = "{priority}"\n'
    )
    entry = '"*"' if priority == "primary" else '{ version = "*", source = "own" }'
    tables = f'[tool.poetry.dependencies]\npython = "~{PYTHON}"\nops = {entry}\n{source}'
    repair = private_ops(shop).poetry_project(tables).mend()
    shop.tool("poetry", "install")
    assert_ours(shop, repair)


def test_the_environment_s_pip_conf_counts_when_it_is_found_by_itself(open_shop):
    shop = private_ops(open_shop("pip"))
    del shop.variables["PIP_INDEX_URL"]
    (shop.env / "pip.conf").write_text(f"[global]\nindex-url = {shop.index('private')}\n")
    shop.tool(shop.python, "-m", "pip", "install", "ops")
    assert_ours(shop, json.loads(shop.tool(PROGRAM, "fix", "--yes", "--json", "--gpu", "V100")))


@pytest.mark.parametrize("installer, variable", [("uv", "UV_DEFAULT_INDEX"), ("pip", "PIP_INDEX_URL")])
def test_the_settings_of_the_environment_s_own_tool_win(open_shop, installer, variable):
    shop = private_ops(open_shop(installer))
    shop.install("ops", "--default-index", shop.index("private"))
    # The current folder has settings of its own.
    (shop.folder / "home/uv.toml").write_text(f'[[index]]\nurl = "{shop.index("public")}"\n')
    assert_ours(shop, shop.mend(**{variable: shop.index("private")}))


def test_an_index_that_never_published_the_installed_release_holds_another_package(shop):
    private_ops(shop).install("ops", "--default-index", shop.index("private"))
    for flags in (["--dry-run"], ["--yes"], ["--yes", "--retarget"]):
        words = shop.refusal(*flags)
        assert "never published" in words and "--index-url" in words
    assert shop.run("resolve", "ops", "--install", "--yes").code == 1 and shop.versions() == {"ops": "3"}
    assert_ours(shop, shop.mend("--index-url", shop.index("private")))


def test_of_pooled_indexes_only_the_package_s_own_counts(open_shop):
    shop = private_ops(open_shop("pip"))
    shop.install("ops", "--default-index", shop.index("private"))
    assert_ours(shop, shop.mend(PIP_EXTRA_INDEX_URL=shop.index("private")))


def test_a_project_that_was_locked_with_a_flag_is_not_moved_to_the_default_index(shop):
    shop.publish("plain", "1")
    shop.publish("plain", "1", on="private")
    flag = ["--default-index", shop.index("private")]
    private_ops(shop).uv_project('"ops", "plain"', "", *flag)
    assert "lock" in shop.refusal("--yes")
    repair = shop.mend("--index-url", shop.index("private"))
    shop.tool("uv", "sync", "--locked", *flag)
    assert_ours(shop, repair)


@pytest.mark.parametrize("kind", ["editable", "folder", "git", "develop", "wheel"])
def test_the_user_s_own_install_is_never_swapped(shop, kind):
    shop.stock().publish("mine", "0.0.1")
    shop.publish("mine", "0.1", requires=["ops>=3"])
    source = shop.folder / "source"
    shop.package("../source", "mine", '"ops>=3"')
    if kind == "git":
        script = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
        subprocess.run(script, shell=True, check=True, cwd=source, env=shop.variables)
    if kind == "develop":
        shop.install("ops")
        shop.write("../source/mine.egg-info/PKG-INFO", "Name: mine\nVersion: 0.1\n")
        shop.write("../source/mine.egg-info/requires.txt", "ops>=3\n")
        (shop.site / "mine.egg-link").write_text(f"{source}\n.")
        (shop.site / "easy-install.pth").write_text(f"{source}\n")
    elif kind == "wheel":
        shop.install(shop.publish("mine", "0.1", requires=["ops>=3"], on=None))
    else:
        shop.install(
            *{"editable": ["-e", source], "folder": [source], "git": [f"git+{source.as_uri()}"]}[kind]
        )
    words = shop.refusal("--yes")
    assert "mine 0.1 needs ops>=3" in words and "mine 0.1 is your own" in words


def test_an_index_s_own_wheel_that_was_installed_by_its_path_may_be_replaced(shop):
    shop.publish("ops", "2", OLD)
    assert changes(shop.install(shop.publish("ops", "3", NEW)).mend()) == {"ops": ("3", "2")}


def test_a_path_source_is_the_user_s_own(shop):
    shop.publish("ops", "2", OLD)
    shop.uv_project('"ops"', f'[tool.uv.sources]\nops = {{ path = "{shop.publish("ops", "3", NEW)}" }}\n')
    assert "ops 3 is your own" in shop.refusal("--yes")


def test_a_need_by_address_is_not_met_by_a_namesake(shop):
    shop.publish("extra", "1")
    shop.publish("ops", "1", OLD)
    shop.publish("ops", "2", OLD, [f"extra @ {shop.url}/elsewhere/extra-1-py3-none-any.whl"])
    shop.publish("ops", "3", NEW)
    assert changes(shop.install("ops").mend()) == {"ops": ("3", "1")}


@pytest.mark.parametrize("is_locked", [False, True])
def test_the_bound_in_the_project_s_own_file_is_edited(shop, is_locked):
    shop.stock().publish("app", "0.0.1")
    shop.package(".", "app", '"ops>=3"')
    shop.tool("uv", "sync") if is_locked else shop.install("-e", ".")
    before = shop.state()
    repair = shop.mend()
    assert "app" not in changes(repair) and '+dependencies = ["ops==2"]' in repair["diff"]
    shop.tool("uv", "pip", "check")
    assert shop.run_python("import app; print(app.ORIGIN)") == "mine"
    shop.undo()
    shop.tool("uv", "pip", "check")
    assert {path.name for path, content in shop.state().items() if before[path] != content} <= {"RECORD"}


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url", "--find-links"])
@pytest.mark.parametrize("form", ["pip", "uv", "requirements", "pyproject"])
def test_what_resolve_prints_installs_the_wheel_that_it_judged(open_shop, option, form):
    shop = open_shop("pip" if form == "pip" else "uv")
    shop.publish("ops", "2", OLD, on="private")
    shop.publish("ops", "1", OLD)
    place = str(shop.folder / "wheels/private") if option == "--find-links" else shop.index("private")
    text = shop.run("resolve", "ops", option, place, "--format", form, "--json").json()["choice"]["command"]
    if form == "requirements":
        default = "" if option == "--index-url" else f"\n--index-url {shop.index('public')}"
        del shop.variables["UV_DEFAULT_INDEX"]
        shop.install("-r", shop.write("requirements.txt", text + default))
    elif form == "pyproject":
        del shop.variables["UV_DEFAULT_INDEX"]
        default = "" if option == "--index-url" else f'\nindex-url = "{shop.index("public")}"'
        shop.write(
            "pyproject.toml", text.replace("[project]", '[project]\nname = "app"\nversion = "1"') + default
        )
        shop.tool("uv", "sync")
    else:
        shop.tool("sh", "-c", text)
    assert shop.run_python("import ops; print(ops.ORIGIN)") == "private"


def test_check_s_own_commands_name_the_index_or_the_source(shop):
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{shop.index("private")}"\nexplicit = true\n'
    shop.publish("ops", "2", OLD)
    private_ops(shop).uv_project('"ops==2"', index + '[tool.uv.sources]\nops = { index = "own" }\n')
    (shop.site / "ops/k.so").unlink()
    command = shop.run("check", "--json").json()["findings"][0]["fixes"][0]["command"]
    assert f"--default-index {shop.index('private')}" in command
    wheel = shop.publish("ops", "2", OLD, on=None)
    shop.install("--reinstall", wheel)
    (shop.site / "ops/k.so").unlink()
    assert wheel.as_uri() in shop.run("check", "--json").json()["findings"][0]["fixes"][0]["command"]


def test_uv_s_indexes_add_up_over_its_variables_and_files(shop):
    shop.publish("ops", "3", NEW)
    private_ops(shop).write("uv.toml", f'[[index]]\nurl = "{shop.index("private")}"\n')
    shop.variables["UV_EXTRA_INDEX_URL"] = shop.index("other")
    assert_ours(shop, shop.install("ops").mend())


def test_a_fork_of_a_well_known_package_is_another_package(shop):
    shop.publish("xformers", "1", OLD)
    shop.publish("xformers", "2", NEW)
    shop.publish("xformers", "2+corp", NEW, on="private")
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{shop.index("private")}"\nexplicit = true\n'
    shop.uv_project('"xformers"', index + '[tool.uv.sources]\nxformers = { index = "own" }\n')
    assert "No set of published wheels" in shop.refusal("--yes")


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_the_tool_s_saved_credentials_are_used(shop, tool):
    private_ops(shop).login = ("/private", "me", "secret")
    if tool == "uv":
        shop.tool("uv", "auth", "login", shop.index("private"), "--username", "me", "--password", "secret")
        shop.uv_project('"ops"', f'[[tool.uv.index]]\nurl = "{shop.index("private")}"\n')
    else:
        shop.write("poetry.toml", '[http-basic.own]\nusername = "me"\npassword = "secret"\n')
        source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{shop.index("private")}"\n'
        shop.poetry_project(f'[tool.poetry.dependencies]\npython = "~{PYTHON}"\nops = "*"\n{source}')
    assert_ours(shop, shop.mend())


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_check_s_first_fix_is_the_plan_of_fix_and_its_command_works(open_shop, installer):
    shop = private_ops(open_shop(installer))
    shop.install("ops", "--default-index", shop.index("private"))
    report = shop.run("check", "--json", "--extra-index-url", shop.index("private")).json()
    shop.tool("sh", "-c", report["findings"][0]["fixes"][0]["command"])
    assert (shop.run_python("import ops; print(ops.ORIGIN)"), shop.versions()["ops"]) == ("private", "2")
