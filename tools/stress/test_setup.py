"""`setup` on small projects of our own, with real pip, uv and git. Their `torch` is a stand-in."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from shop import BACKEND, BUILD_SYSTEM, NEW, OLD, PYTHON, changes, tree
from support import fixture

TORCH = """
class Tensor:
    def numpy(self): return self
    def sum(self): return 2
ones = from_numpy = lambda _: Tensor()
"""


def at(day):
    return f'data-upload-time="{day}T12:00:00Z"'


@pytest.fixture
def paper(shop):
    """torch 1.13.1 has no code for the RTX 3090, and 2.1.0 has. The project is of June 2021."""
    shutil.rmtree(shop.env)
    shop.gpu = "3090"
    for version, cuda, code, day, needs in [
        ("1.13.1", "11.7", OLD, "2021-01-01", []),
        ("2.1.0", "12.1", NEW, "2023-10-01", ["sympy"]),
        ("2.8.0", "12.8", NEW, "2025-08-01", ["sympy"]),
    ]:
        files = {
            "torch/version.py": f"__version__ = '{version}'\ncuda = '{cuda}'\n".encode(),
            "torch/lib/libtorch_cuda.so": fixture(code),
        }
        shop.publish(
            "torch", version, None, needs, code=TORCH, files=files, link=at(day), tags="py3-none-linux_x86_64"
        )
    for name in ("sympy", "tqdm", "einops"):
        for version, day in [
            ("1", "2020-01-01"),
            ("2", "2021-05-01"),
            ("3", "2023-01-01"),
            ("4", "2026-01-01"),
        ]:
            shop.publish(name, version, link=at(day))
    shop.write(
        "README.md", "## Install\n\n    pip install torch==1.13.1 einops==1\n\nRun `python train.py`.\n"
    )
    shop.write("train.py", "import torch, tqdm\nfrom model import net\nopen('ran', 'w')\n")
    shop.write("model/net.py", "import einops\n")
    commit(shop, ".", "2021-06-01")
    return shop


def commit(shop, folder, day):
    when = f"{day}T12:00:00Z"
    shop.tool("git", "init", "-q", folder)
    shop.tool("git", "-C", folder, "add", "-A")
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@host.test"]
    shop.tool(*git, "commit", "-qm", "work", GIT_COMMITTER_DATE=when, GIT_AUTHOR_DATE=when)


def setup(shop, *flags, **variables):
    words = ["setup", shop.project, "--python", PYTHON, "--index-url", shop.index("public"), "--json"]
    outcome = shop.run(*words, *flags, **variables)
    return outcome.code, outcome.json()


def made(shop, *flags, **variables):
    code, answer = setup(shop, "--yes", *flags, **variables)
    assert (code, answer.get("applied"), answer.get("verdict")) == (0, True, "runs"), answer
    return answer


def project_files(shop):
    return {path: own for path, own in tree(shop.project).items() if not {".venv", ".git"} & set(path.parts)}


def package(shop, folder, name, needs=""):
    """Its backend puts a copy of its module in the wheel, with a file that only a build makes."""
    backend = BACKEND.replace(
        """f"{project['name']}.pth": os.getcwd() + "\\n",""",
        f""""{name}/__init__.py": open("{name}/__init__.py").read(), "{name}/made.py": "BY = 'the build'",""",
    )
    table = f'[project]\nname = "{name}"\nversion = "0.1"\ndependencies = [{needs}]\n'
    shop.write(f"{folder}/pyproject.toml", table + BUILD_SYSTEM)
    shop.write(f"{folder}/backend.py", backend)
    shop.write(f"{folder}/{name}/__init__.py", "from .made import BY\nORIGIN = 'mine'\n")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_framework_follows_the_gpu_and_the_rest_the_project_s_date(paper, installer):
    if installer == "pip":
        folders = paper.variables["PATH"].split(":")
        paper.variables["PATH"] = ":".join(own for own in folders if not os.path.exists(f"{own}/uv"))
    before = project_files(paper)
    answer = made(paper)
    expected = {"torch": "2.1.0", "sympy": "3", "tqdm": "2", "einops": "1"}
    assert {name: to for name, (_, to) in changes(answer).items()} == expected
    assert expected.items() <= paper.versions().items()
    assert (answer["python"], answer["date"], answer["next"]) == (
        PYTHON,
        "2021-06-01",
        ".venv/bin/python train.py",
    )
    reasons = {change["name"]: change["reason"] for change in answer["changes"]}
    assert (reasons["torch"], reasons["tqdm"]) == ("README.md:3", "imported at train.py:1")
    assert "model.net" in answer["imported"] and "torch" in [own["name"] for own in answer["differences"]]
    assert project_files(paper) == before and paper.tool("git", "status", "--short") == ""
    assert paper.run("check").code == 0

    paper.asked.clear()
    made(paper)
    assert paper.downloads() == []
    if installer == "uv":
        paper.tool("uv", "venv", "-q", "-p", paper.python, "../again")
        paper.tool("uv", "pip", "install", "-q", "-p", "../again", "-r", ".venv/pylock.toml")
        assert "torch==2.1.0" in paper.tool("uv", "pip", "freeze", "-p", "../again")


def test_the_stated_release_stays_where_it_runs_and_the_date_can_be_named(paper):
    paper.gpu = "V100"
    code, answer = setup(paper, "--dry-run", "--date", "2023-01-01")
    assert (code, changes(answer)["torch"][1], changes(answer)["tqdm"][1]) == (0, "1.13.1", "3")
    assert setup(paper, "--date", "soon")[0] == 2


def test_nothing_runs_or_is_created_without_agreement_or_without_a_way(paper):
    package(paper, ".", "ours")
    log = paper.folder / "backend.log"
    before = paper.state()
    assert setup(paper, "--dry-run", BACKEND_LOG=str(log))[0] == 0
    assert setup(paper, BACKEND_LOG=str(log))[0] == 1
    paper.gpu = "5090"
    code, answer = setup(paper, "--yes", BACKEND_LOG=str(log))
    assert code == 1 and "It has builds for compute capability" in " ".join(answer["obstacles"])
    assert paper.state() == before and not log.exists()


def test_another_environment_is_never_taken_over(paper):
    paper.tool("uv", "venv", "-q", paper.env)
    before = paper.state()
    code, answer = setup(paper, "--yes")
    assert code == 1 and "kernelfit fix" in answer["steps"][0]["command"] and paper.state() == before


def test_a_package_in_the_tree_is_built_in_a_copy_and_its_edits_count(paper):
    paper.publish("ours", "9")
    package(paper, "third_party/changed", "ours")
    paper.write("requirements.txt", "ours\n")
    before = project_files(paper)
    made(paper, "--date", "2021-06-01")
    assert project_files(paper) == before
    paper.write("third_party/changed/ours/__init__.py", "from .made import BY\nORIGIN = 'edited'\n")
    moved = paper.project.rename(paper.folder / "moved")
    program = [moved / ".venv/bin/python", "-B", "-c", "import ours; print(ours.ORIGIN, ours.BY)"]
    assert subprocess.check_output(program, cwd=moved, text=True) == "edited the build\n"


@pytest.mark.parametrize("form", ["requirement", "submodule"])
def test_a_repository_is_taken_as_it_was_then(paper, form):
    paper.publish("theirs", "9")
    package(paper, "../theirs", "theirs", '"sympy<3"' if form == "requirement" else "")
    commit(paper, "../theirs", "2021-01-01")
    address = f"file://{paper.folder}/theirs"
    if form == "submodule":
        paper.tool("git", "-c", "protocol.file.allow=always", "submodule", "add", "-q", address, "lib/theirs")
    paper.write("requirements.txt", f"git+{address}" if form == "requirement" else "./lib/theirs")
    commit(paper, ".", "2021-06-01")
    if form == "submodule":
        paper.tool("git", "submodule", "deinit", "-q", "-f", "lib/theirs")
    paper.write("../theirs/theirs/__init__.py", "ORIGIN = 'later'")
    commit(paper, "../theirs", "2024-01-01")
    made(paper)
    assert paper.run_python("import theirs; print(theirs.ORIGIN)") == "mine"
    assert paper.versions()["sympy"] == ("2" if form == "requirement" else "3")


def test_an_address_in_prose_serves_only_the_names_on_its_line(paper):
    paper.publish("special", "1", on="theirs")
    paper.publish("tqdm", "2.5", on="theirs")
    paper.files["/theirs"] = b"an index"
    paper.write("INSTALL.md", f"    pip install special --extra-index-url {paper.index('theirs')}\n")
    answer = made(paper, "--date", "2021-06-01")
    assert paper.run_python("import special, tqdm; print(special.ORIGIN, tqdm.ORIGIN)") == "theirs public"
    assert any("It serves special, and nothing else" in note for note in answer["notes"])


def test_an_address_that_does_not_answer_is_no_reason_to_take_a_namesake(paper):
    paper.publish("special", "9")
    paper.write("INSTALL.md", "    pip install special tqdm --extra-index-url http://127.0.0.1:1/simple\n")
    code, answer = setup(paper, "--dry-run")
    assert code == 1 and "tqdm" in changes(answer) and "special" not in changes(answer)


def test_what_cannot_be_had_is_named_and_never_guessed(paper):
    paper.publish("mystery", "1")
    paper.publish("clashing", "1", requires=["torch<2"])
    paper.write("requirements.txt", "clashing\nabsent\n")
    paper.write("model/net.py", "import mystery\n")
    code, answer = setup(paper, "--yes")
    obstacles = " ".join(answer["obstacles"])
    assert code == 1 and answer["applied"] and "mystery" not in paper.versions()
    assert all(
        words in obstacles
        for words in ["clashing (requirements.txt:1)", "absent", "model/net.py:1 imports mystery"]
    )
    made(paper, "--ignore", "clashing", "--ignore", "absent", "--ignore", "mystery")


def test_a_failed_build_names_its_cause(paper):
    package(paper, ".", "ours")
    paper.write("backend.py", "def build_wheel(*_, **__): raise KeyError('OPTIX_HOME')")
    code, answer = setup(paper, "--yes")
    assert (
        code == 1
        and "KeyError: 'OPTIX_HOME'" in answer["obstacles"][0]
        and "--ignore ours" in answer["obstacles"][0]
    )


def test_a_name_is_bridged_only_where_the_gpu_has_forced_its_loss(paper):
    paper.publish("einops", "1.5", code="from torch._six import string_classes", link=at("2020-02-01"))
    paper.write("requirements.txt", "einops==1.5\n")
    paper.write("model/io.py", "\nweights = lambda: torch.load('a.pt')\n")
    answer = made(paper, "--date", "2021-06-01")
    assert [(own["name"], own["place"]) for own in answer["bridges"]] == [
        ("torch._six", "einops/__init__.py:2")
    ]
    assert "weights_only" not in str(answer["notes"])

    paper.write("requirements.txt", "einops==1.5\ntorch==2.1.0\n")
    code, answer = setup(paper, "--yes", "--date", "2021-06-01")
    assert (code, answer["bridges"]) == (1, []) and "torch._six" in answer["obstacles"][0]


def test_the_lines_that_a_new_default_concerns_are_named(paper):
    paper.write("model/io.py", "\nweights = lambda: torch.load('a.pt')\n")
    constraint = paper.write("../constraints.txt", "torch>=2.6")
    _, answer = setup(paper, "--dry-run", PIP_CONSTRAINT=str(constraint))
    assert any("weights_only" in note and "model/io.py:2" in note for note in answer["notes"])


def test_the_proof_runs_no_script_and_leaves_no_file(paper):
    paper.write("model/net.py", "import os\nos.makedirs('results')\n")
    paper.variables.pop("PYTHONDONTWRITEBYTECODE")
    before = project_files(paper)
    made(paper)
    assert project_files(paper) == before


def test_a_run_that_is_killed_goes_on(paper):
    package(paper, ".", "ours")
    mark = paper.folder / "building"
    hangs = f"\nimport time\nif 'HANG' in os.environ: open('{mark}', 'w').close(); time.sleep(100)\n"
    paper.write("backend.py", paper.read("backend.py") + hangs)
    command = paper.command("setup", paper.project, "--yes", "--python", PYTHON, "-i", paper.index("public"))
    process = subprocess.Popen(command, env=paper.variables | {"HANG": "1"}, start_new_session=True)
    while not mark.exists() and process.poll() is None:
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    paper.asked.clear()
    made(paper)
    assert paper.downloads() == [] and paper.versions()["ours"] == "0.1"


def test_check_and_resolve_read_the_readme_too(paper):
    paper.write("ops/setup.py", "import setuptools\nsetup(ext_modules=[CUDAExtension('ops', ['k.cu'])])")
    paper.write("ops/k.cu", "")
    paper.env = paper.folder / "elsewhere"
    paper.tool("uv", "venv", "-q", paper.env)
    outcome = paper.run("check", paper.project, "--index-url", paper.index("public"))
    assert outcome.code == 1 and all(
        words in outcome.stdout for words in ["torch 1.13.1", "README.md:3", "ops/setup.py"]
    )
    paper.gpu = "V100"
    chosen = paper.run("resolve", paper.project, "--json", "--index-url", paper.index("public")).json()[
        "choice"
    ]
    assert chosen["packages"]["torch"] == "1.13.1"
