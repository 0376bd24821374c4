"""`fix` takes only what the installer would, and keeps its secrets."""

import hashlib
import stat
import sys

import pytest
from shop import NEW, OLD, PYTHON, changes
from workshop import Reply


def two_releases(shop, **more):
    """`more` is for `ops` 2. `ops` 1 is what a plan falls back on."""
    shop.publish("ops", "1", OLD)
    shop.publish("ops", "3", NEW)
    shop.install("ops")
    return shop.publish("ops", "2", OLD, **more)


def test_a_yanked_release_is_taken_only_under_an_exact_pin(open_shop):
    shop = open_shop("pip")
    shop.publish("xformers", "1", OLD, link="data-yanked")
    shop.publish("app", "1", OLD, ["xformers<2"])
    shop.publish("exact", "1", OLD, ["xformers==1"])
    two_releases(shop, requires=["xformers"])
    assert changes(shop.mend()) == {"ops": ("3", "1")}
    refused = shop.run("resolve", "app")
    assert refused.code == 1 and "yanked" in refused.stdout
    assert shop.run("check", "app").code != 0
    taken = shop.run("resolve", "exact", "--json").json()
    assert "yanked" in str(taken["notes"])
    shop.tool("sh", "-c", taken["choice"]["command"])


@pytest.mark.parametrize("function", ["sha512", "sha384", "sha224", "sha1", "md5"])
def test_every_hash_that_the_index_announces_is_checked(shop, function):
    wrong = hashlib.new(function, b"").hexdigest()
    wheel = two_releases(shop, hashed=f"#{function}={wrong}")
    assert f"its {function} is" in shop.refusal("--yes")
    right = hashlib.new(function, wheel.read_bytes()).hexdigest()
    shop.files["/public/ops/"] = shop.files["/public/ops/"].replace(wrong.encode(), right.encode())
    shop.mend()


@pytest.mark.parametrize(
    "reply, words",
    [(Reply(200, b"<form action=/login><input type=password></form>"), "sign-in page"), (Reply(403), "403")],
)
@pytest.mark.parametrize("page", ["/public/ops/", "/public/extra/"])
def test_a_page_that_is_refused_is_an_error(shop, reply, words, page):
    shop.stock().install("ops")
    shop.reply = lambda request: reply if request.path == page else request.answer()
    code, answer = shop.fix("--yes")
    assert code == 2 and words in answer["error"] and page in answer["error"]


@pytest.mark.parametrize("where", ["pip.conf", "PIP_CONSTRAINT", "uv.toml", "UV_CONSTRAINT"])
def test_constraints_are_obeyed(open_shop, where):
    shop = open_shop("pip" if "pip" in where.lower() else "uv")
    two_releases(shop)
    limits = shop.write("limits.txt", "ops!=2\nunrelated<2\n")
    if where == "pip.conf":
        (shop.env / "pip.conf").write_text(f"[install]\nconstraint = {limits}\n")
    elif where == "uv.toml":
        shop.write("uv.toml", 'constraint-dependencies = ["ops!=2"]\n')
    else:
        shop.variables[where] = str(limits)
    assert changes(shop.mend()) == {"ops": ("3", "1")}


def test_what_was_uploaded_too_late_is_left(shop):
    two_releases(shop, link='data-upload-time="2025-06-01T00:00:00Z"')
    assert changes(shop.mend(UV_EXCLUDE_NEWER="2025-01-01")) == {"ops": ("3", "1")}


@pytest.mark.parametrize("installer, variable", [("pip", "PIP_REQUIRE_HASHES"), ("uv", "UV_REQUIRE_HASHES")])
@pytest.mark.parametrize("hashed", [None, ""])
def test_required_hashes_are_met_or_refused(open_shop, installer, variable, hashed):
    shop = open_shop(installer)
    two_releases(shop, hashed=hashed)
    if hashed is None:
        shop.mend(**{variable: "1"})
    else:
        assert "require hashes" in shop.refusal("--yes", **{variable: "1"})


@pytest.mark.parametrize(
    "installer, setting, value",
    [
        ("pip", "PIP_USER", "1"),
        ("pip", "PIP_TARGET", "target"),
        ("pip", "PIP_ROOT", "root"),
        ("pip", "PIP_NO_BINARY", ":all:"),
        ("uv", "UV_OVERRIDE", "../project/override.txt"),
        ("uv", "uv.toml", '[pip]\nno-binary = [":all:"]'),
    ],
)
def test_a_setting_that_cannot_be_met_is_refused_before_the_download(open_shop, installer, setting, value):
    shop = open_shop(installer)
    two_releases(shop)
    shop.write("override.txt", "ops==3")
    if setting == "uv.toml":
        shop.write(setting, value)
    else:
        shop.variables[setting] = value
    shop.asked.clear()
    assert "installer" in shop.refusal("--yes") and shop.downloads() == []


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_python_s_patch_level_counts(open_shop, installer):
    shop = open_shop(installer)
    later = f"{PYTHON}.{sys.version_info[2] + 1}"
    shop.publish("extra", "1")
    shop.publish("ops", "1", OLD, [f"extra; python_full_version < '{later}'"], code="import extra")
    shop.publish("ops", "2", OLD, link=f'data-requires-python="&gt;={later}"')
    shop.publish("ops", "3", NEW)
    assert changes(shop.install("ops").mend()) == {"ops": ("3", "1"), "extra": (None, "1")}


def test_a_free_threaded_python_gets_its_own_wheels(shop):
    """Its folders are laid out by hand, so this is the plan alone."""
    tag = f"cp{PYTHON.replace('.', '')}"
    shop.publish("ops", "1", OLD, tags=f"{tag}-{tag}t-linux_x86_64")
    shop.publish("ops", "2", OLD, tags=f"{tag}-{tag}-linux_x86_64")
    shop.publish("ops", "2.1", OLD, tags=f"{tag}-abi3-linux_x86_64")
    shop.publish("ops", "3", NEW)
    library = shop.install("ops").site.parent
    library.rename(f"{library}t")
    assert changes(shop.fix("--dry-run")[1]) == {"ops": ("3", "1")}


@pytest.mark.parametrize(
    "secret, place", [("s3cr3t-Pw", "me:{}@HOST"), ("a1b2c3d4e5f6", "HOST/{}"), ("qwertzuiopasdf", "HOST/{}")]
)
@pytest.mark.parametrize("locks", [True, False])
def test_secrets_stay_secret(shop, secret, place, locks):
    """The index's line is next to the one that the fix adds."""
    name = f"{secret}/private" if place.startswith("HOST") else "private"
    address = f"http://{place.format(secret).replace('HOST', shop.url.removeprefix('http://'))}/private"
    shop.publish("ops", "2", OLD, [f"more @ {address}/more-1-py3-none-any.whl ; extra == 'more'"], on=name)
    shop.publish("ops", "3", NEW, on=name)
    shop.publish("loose", "1", requires=["ops"], on=name)
    shop.publish("strict", "1", requires=["ops" if locks else "ops>=3", "loose"], on=name)
    del shop.variables["UV_DEFAULT_INDEX"]
    shop.uv_project(
        '"loose"', f'[project.optional-dependencies]\nmore = ["strict"]\n[tool.uv]\nindex-url = "{address}"\n'
    )
    (shop.project / "pyproject.toml").chmod(0o600)

    printed = [
        shop.run(*words).text
        for words in (["check"], ["check", "--json"], ["resolve", "ops"], ["fix", "--json"], ["fix", "--yes"])
    ]
    assert ("now runs" in printed[-1]) == locks, printed[-1]
    for path in shop.env.glob(".kernelfit/**/*"):
        if path.is_file() and secret.encode() in path.read_bytes():
            assert stat.S_IMODE(path.stat().st_mode) == 0o600 and path.name != "journal.json"
    assert stat.S_IMODE((shop.project / "pyproject.toml").stat().st_mode) == 0o600
    printed.append(shop.run("fix", "--undo").text)
    cached = [
        path.read_text(errors="replace") for path in (shop.folder / "cache").rglob("*") if path.is_file()
    ]
    assert secret not in "".join(printed + cached)
