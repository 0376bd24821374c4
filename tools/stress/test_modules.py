"""Modules as EasyBuild and Spack lay them out, under the real Lmod. Python says what is found."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from shop import NEW, OLD, PYTHON, tree
from support import PROGRAM

LMOD = Path("/usr/share/lmod/lmod/init/bash")
SITE = f"lib/python{PYTHON}/site-packages"
CUSTOMIZE = f"""import os, site
for prefix in filter(None, os.environ.get("EBPYTHONPREFIXES", "").split(":")):
    site.addsitedir(os.path.join(prefix, "{SITE}"))
"""
pytestmark = pytest.mark.skipif(not LMOD.exists(), reason="needs Debian's lmod")


class Cluster:
    def __init__(self, shop):
        self.shop, self.apps = shop.stock(), shop.folder / "apps"
        shutil.rmtree(shop.env)
        python, real = self.apps / "Python/3", Path(sys.executable).resolve()
        library = Path(sys.base_prefix) / f"lib/python{PYTHON}"
        # A Python of its own, from a copy of the program and links to the standard library.
        for folder in ("bin", SITE, "easybuild/python"):
            (python / folder).mkdir(parents=True)
        shutil.copy(real, python / f"bin/python{PYTHON}")
        (python / "bin/python").symlink_to(f"python{PYTHON}")
        for entry in library.iterdir():
            if entry.name not in ("site-packages", "sitecustomize.py", "EXTERNALLY-MANAGED"):
                (python / f"lib/python{PYTHON}" / entry.name).symlink_to(entry)
        (python / "easybuild/python/sitecustomize.py").write_text(CUSTOMIZE)
        self.module("Python/3", PATH=python / "bin", PYTHONPATH=python / "easybuild/python")
        self.module("eb/3", EBPYTHONPREFIXES=self.install("eb/3", "ops==3"))
        self.module("path/1", PYTHONPATH=self.install("path/1", "ops==1") / SITE)
        self.module("path/3", PYTHONPATH=self.install("path/3", "ops==3") / SITE)
        self.shop.tool("uv", "venv", "-q", "-p", python / "bin/python", self.apps / "any-name")
        self.shop.tool("uv", "pip", "install", "-qn", "-p", self.apps / "any-name", "ops==3")
        (shop.folder / "link").symlink_to(self.apps)
        self.module("venv/3", PATH=shop.folder / "link/any-name/bin")
        self.module("plain/1", PYTHONPATH=self.install("plain/1", "plain") / SITE)
        shutil.copytree(
            self.apps / "path/3", self.apps / "view", copy_function=lambda a, b: Path(b).symlink_to(a)
        )
        self.module("view/3", PYTHONPATH=self.apps / "view" / SITE)

    def install(self, name, requirement):
        self.shop.tool(
            "uv",
            "pip",
            "install",
            "-qn",
            "-p",
            sys.executable,
            "--target",
            self.apps / name / SITE,
            requirement,
        )
        return self.apps / name

    def module(self, name, **paths):
        lines = [] if name == "Python/3" else ['load("Python/3")']
        lines += [f'prepend_path("{variable}", "{folder}")' for variable, folder in paths.items()]
        file = self.shop.folder / f"modules/{name}.lua"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines))

    def shell(self, script):
        start = (
            f'. {LMOD}; export MODULEPATH={self.shop.folder}/modules; kernelfit() {{ "{PROGRAM}" "$@"; }}\n'
        )
        command = ["bash", "-c", start + script]
        return subprocess.run(
            command, cwd=self.shop.project, env=self.shop.variables, capture_output=True, text=True
        )


@pytest.fixture
def cluster(shop):
    return Cluster(shop)


def test_what_python_finds_is_judged(cluster):
    venv = "python -m venv --without-pip --system-site-packages own && . own/bin/activate"
    own_copy = f"{venv} && uv pip install -qn ops==2"
    for steps in (
        "eb/3",
        "path/1",
        "view/3",
        "path/1 eb/3",
        f"eb/3; {venv}",
        f"eb/3; {own_copy}",
        f"path/3; {own_copy}",
    ):
        found = "python -c 'import importlib.metadata as m; print(m.version(\"ops\"))'"
        result = cluster.shell(
            f"rm -rf own; module load {steps}; {found}; kernelfit --gpu A10 --offline --json"
        )
        version, report = result.stdout.split("\n", 1)
        packages = [(package["name"], package["version"]) for package in json.loads(report)["packages"]]
        assert packages == [("ops", version)], steps + result.stderr


@pytest.mark.parametrize("module", ["eb/3", "path/3", "venv/3"])
def test_fix_offers_an_environment_over_a_module_and_that_works(cluster, module):
    before = tree(cluster.apps)
    mine = cluster.shop.write(".venv/notes.txt", "")
    result = cluster.shell(f"module load {module}; kernelfit fix --yes --gpu V100 --json")
    repair = json.loads(result.stdout)
    assert result.returncode == 1 and "module" in repair["obstacles"][0], repair
    steps = repair["steps"][0]["command"]
    result = cluster.shell(
        f"module load {module}; {steps} --yes && .venv2/bin/python -c 'import ops.only_in_2'"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert tree(cluster.apps) == before and list(mine.parent.iterdir()) == [mine]


def test_the_table_of_modules(cluster):
    (cluster.shop.folder / "modules/plain/broken.lua").write_text('load("nothing/0")')
    (cluster.shop.folder / "modules/plain/busy.lua").write_text('execute{cmd="touch ran", modeA={"load"}}')
    cluster.shop.variables["LMOD_REDIRECT"] = "yes"
    report = json.loads(cluster.shell("kernelfit fleet --modules --gpu V100 --gpu A10 --json").stdout)
    verdicts = {
        module["name"]: [group["verdict"] for group in module["groups"]] for module in report["modules"]
    }
    too_new = ["fails", "runs"]
    assert verdicts == {
        "eb/3": too_new,
        "path/1": ["runs", "fails"],
        "path/3": too_new,
        "view/3": too_new,
        "venv/3": too_new,
    }
    assert [name for name, _ in report["unread"]] == ["plain/broken"]
    assert (
        "ops==2" in report["modules"][0]["builds"][0]["command"]
        and not (cluster.shop.project / "ran").exists()
    )
    text = cluster.shell("module load eb/3; kernelfit fleet --modules eb --gpu V100 --gpu A10").stdout
    assert "0 of 1 module" in text and "its jobs need --exclude" in text, text


def test_a_fleet_gets_the_fewest_environments_and_what_a_driver_would_change(shop):
    shop.publish("ops", "2", OLD)
    shop.publish("ops", "3", NEW)
    shop.install("ops")
    nodes = shop.folder / "nodes"
    nodes.mkdir()
    for name, gpu, driver in [
        ("old", "K80", "470.256.02"),
        ("mid", "V100", "535.183.01"),
        ("new", "A10", "470.256.02"),
    ]:
        shop.gpu = gpu
        assert shop.run("gpus", "--driver", driver, "--save", nodes / f"{name}.json").code == 0
    shop.gpu = ""
    fleet = shop.run("fleet", "--machine", nodes, "--driver", "580.82.07", "--json").json()
    assert fleet["driver_change"] == {"gains": "new", "loses": ""}
    shop.run("gpus", "--gpu", "A10", "--save", nodes / "new.json")
    old, new = shop.run("fleet", "--machine", nodes, "--json").json()["builds"]
    assert (
        old["command"].startswith("uv pip install --no-deps ops==2")
        and old["placement"]["exclude"] == "--exclude=new"
    )
    assert (new["summary"], new["command"]) == ("It runs there as it is", None)
