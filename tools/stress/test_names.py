"""Whatever a package, version, file, node or GPU is called, the name stays text."""

import gzip
import io
import json
import re
import shlex
import subprocess
import tarfile
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from support import Package, fixture

# Each is also a valid file name. A shell that evaluates one creates the file named by $CANARY.
NAMES = {
    "shell": "zq'\"$(:>$CANARY)`:>$CANARY`;:>$CANARY;#}\\",
    "double_quoted": "zq ;[a](b)*~<c>",
    "markup": "zq\"'><img src=x onerror=y>[a](b)|**c**&amp;",
    "newline": "zq\nforged :>$CANARY\rforged",
    "dash": "--target=zq",
    "escape": "zq\x1b]0;t\x07\x1b[2J\x1b[8m\x08\x7f",
    "c1": "zq\x9b2J\x85\x9d",
    "bidi": "zq\u202e\u2066\u200f",
    "marker": "zq\x01x:-$(:>$CANARY)\x01",
}
OUR_COLOURS = re.compile(r"\x1b\[(?:[0-4]|3[0-7])m")
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u202a-\u202e\u2066-\u2069]")
OLD = "cu11-37-70-lz4.so"
SITE = "env/lib/python3.11/site-packages"
CMAKE = "project(p LANGUAGES CUDA)\nset(CMAKE_CUDA_ARCHITECTURES 35)\n"


def names(kinds):
    return pytest.mark.parametrize("name", [NAMES[kind] for kind in kinds.split()], ids=kinds.split())


def described(name, version, files):
    """A header has one line, so the name's line breaks go."""
    name, version = (re.sub("[\r\n]", " ", text) for text in (name, version))
    metadata = (
        f"Name: {name}\nVersion: {version}\nRequires-Python: {name}\nRequires-Dist: x; '{name}' in ''\n"
    )
    return Package(files={**files, "demo-1.0.dist-info/METADATA": metadata.encode()})


def project(sandbox, name):
    sandbox.write(f"{name}.d/CMakeLists.txt", CMAKE)
    sandbox.write(f"{name}.d/{name}.cmake", f"set(CMAKE_CUDA_ARCHITECTURES 35) # {name.splitlines()[0]}\n")
    return f"./{name}.d"


@pytest.fixture
def commands(sandbox, name):
    """Command lines that each bring the name into the output by another way."""
    library = {f"demo/{name}.so": fixture(OLD)}
    package = described(name, "1.0", library)
    wheel = sandbox.wheel(package, "wheels")
    version = sandbox.wheel(described("demo", name, library), "version")
    damaged = sandbox.wheel(described(name, "1.0", {f"{name}.so": fixture(OLD)[:999]}), "damaged")
    sandbox.write(f"wheels/{name}.whl", "not a wheel")
    sandbox.write(f"{name}.so", fixture(OLD))
    sandbox.write("env/pyvenv.cfg", "version = 3.11.0\n")
    sandbox.write(f"{SITE}/more.pth", str(sandbox.path("more")))
    sandbox.install(package, SITE)
    sandbox.install(package, "more")
    for node, cc in [(name, "3.5"), ("good", "7.0")]:
        machine = {"schema": 1, "gpus": [{"name": name, "cc": [cc]}], "driver_problem": name}
        sandbox.write(f"nodes/{node}.json", json.dumps(machine))
    gpu = {"product": name, "compute.major": "3", "compute.minor": "5"}
    labels = {f"nvidia.com/gpu.{key}": value for key, value in gpu.items()}
    nodes = [{"metadata": {"name": name, "labels": labels}}, {"metadata": {"name": f"{name}2"}}]
    sandbox.write("nodes.json", json.dumps({"items": nodes}))
    machine, k40 = f"--machine=nodes/{name}.json", "--gpu=K40"
    sandbox.write("report.txt", sandbox.run("report", "--env=env", machine).stdout)
    sandbox.write("post.txt", f"Tesla K40 {name} no kernel image is available for execution on the device")
    lines = [
        ["check", wheel, machine, "-v"],
        ["check", version, "--gpu=2.0"],
        ["check", damaged, k40],
        ["check", "env", k40],
        ["check", k40, "--", f"{name}.so"],
        ["check", k40, "--", f"{name}.missing.so"],
        ["check", wheel, f"--gpu={name}"],
        ["inspect", wheel, "--kernels", f"--extract={name}.images"],
        ["diff", version, wheel, "--gpu=7.0"],
        ["fleet", wheel, "--machine=nodes", "--machine=nodes.json"],
        ["gpus", machine],
        ["resolve", "torch", "--python=3.9", machine],
        ["explain", "report.txt"],
        ["explain", "post.txt", machine],
        ["retarget", wheel, machine, f"--output={name}.out"],
        ["retarget", "--gpu=3.0", "--", f"{name}.so"],
        ["index", "wheels", f"--output={name}.site"],
        ["lint", project(sandbox, name), "--gpu=T4", "--cuda=12.4"],
        ["build", project(sandbox, name), machine, "--plan"],
    ]
    return [["--offline", *line] for line in lines]


def acts_on_a_terminal(outcome):
    text = OUR_COLOURS.sub("", outcome.text)
    assert outcome.code in (0, 1, 2, 3), text
    return ACTIVE.search(text) or re.search(r"^\s*forged", text, re.MULTILINE)


def evaluates_the_name(sandbox, script):
    """Runs the text where PATH has only programs that do nothing."""
    for program in ("kernelfit", "pip", "uv", "python", "sbatch"):
        sandbox.script(f"bin/{program}", "")
    canary = sandbox.path("canary")
    variables = {**sandbox.env, "CANARY": str(canary), "SLURM_ARRAY_TASK_ID": "0"}
    # An emitted script enters these folders, and would fall back on / as it has no mkdir.
    variables |= dict.fromkeys(["KERNELFIT_CACHE_DIR", "KERNELFIT_OUTPUT"], sandbox.env["TMPDIR"])
    subprocess.run(
        ["/bin/sh", "-c", script], cwd=sandbox.root, env=variables, capture_output=True, timeout=60
    )
    return canary.exists()


def printed_commands(document):
    if isinstance(document, list):
        return [command for value in document for command in printed_commands(value)]
    if not isinstance(document, dict):
        return []
    own = [document.get(key) for key in ("command", "install", "pip", "uv", "exclude", "constraint")]
    return [command for command in own if isinstance(command, str)] + printed_commands([*document.values()])


@names("newline escape c1 bidi")
def test_in_a_terminal(sandbox, name, commands):
    # Without colour, escape codes are stripped on the way out, which would hide them.
    more = [["report", "--env=env", "--gpu=K40"], ["lint", f"./{name}.d", "--gpu=T4", "--diff"]]
    outcomes = [(line, sandbox.run(*line, env={"CLICOLOR_FORCE": "1"})) for line in commands + more]
    assert [line for line, outcome in outcomes if acts_on_a_terminal(outcome)] == []
    assert sum("zq" in outcome.text for _, outcome in outcomes) >= len(commands) - 3


@names("newline escape c1 bidi")
def test_in_a_usage_error(sandbox, name):
    outcome = sandbox.run("check", f"--driver={name}", env={"CLICOLOR_FORCE": "1"})
    assert outcome.code == 2 and not acts_on_a_terminal(outcome), outcome.stderr


@names("escape c1 bidi")
def test_in_json(sandbox, name):
    sandbox.write(f"folder/{name}.so", fixture(OLD))
    outcome = sandbox.run("inspect", "folder", "--json")
    assert outcome.json()["files"][0]["path"] == f"{name}.so".replace("\\", "/")
    assert not acts_on_a_terminal(outcome)


@names("shell double_quoted newline dash")
def test_in_printed_commands(sandbox, name, commands):
    printed = {text for line in commands for text in printed_commands(sandbox.run("--json", *line).json())}
    printed = sorted(command for command in printed if "zq" in command)
    assert len(printed) >= 5
    for command in printed:
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        assert [word for word in lexer if not word.strip("();<>|&")] in ([], ["&&"]), command
    assert not evaluates_the_name(sandbox, "\n".join(printed))
    as_option = [text for text in printed if any(word.startswith("--target") for word in shlex.split(text))]
    assert [command for command in as_option if " -- " not in command] == []


@names("shell markup newline bidi")
def test_in_markdown(sandbox, name, commands):
    for line in commands:
        if line[1] in ("check", "diff", "explain"):
            outcome = sandbox.run(line[1], "--offline", "--format=markdown", *line[2:])
            prose = re.sub(r"\\.|^ {4}.*", "", outcome.stdout, flags=re.MULTILINE)
            assert not re.search(r"<img|<c>|\[a\]|\*\*c|&amp|`:|\$\(|\)\|", prose), outcome.stdout
            assert not acts_on_a_terminal(outcome), line


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.shape, self.links = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.shape.append((tag, [key for key, _ in attrs]))
        self.links += [value for key, value in attrs if (tag, key) == ("a", "href")]


@names("shell markup newline")
def test_in_the_pages_of_an_index(sandbox, name):
    def pages(word, site):
        # A dash would start another field of the wheel's name.
        tag = word.replace("-", "").replace("\\", "")
        wheel = described(word, word, {"demo/lib.so": fixture(OLD)}).wheel()
        sandbox.write(f"{site}.in/demo-1.0-1{tag}-{tag}-none-{tag}.whl", wheel)
        outcome = sandbox.run("index", f"{site}.in", "-o", site, f"--site-url=https://a.invalid/{tag}")
        assert outcome.code == 0, outcome.stderr
        root = sandbox.path(site)
        return {path.relative_to(root): Page(path.read_text()) for path in root.rglob("*.html")}

    usual, odd = pages("zq", "usual"), pages(name, "odd")
    assert {path: page.shape for path, page in odd.items()} == {path: p.shape for path, p in usual.items()}
    for path, page in odd.items():
        for link in page.links:
            assert (sandbox.path("odd") / path.parent / unquote(link.split("#")[0])).exists(), link


def script_in(form, text):
    if form == "dockerfile":
        return re.search(r"<<'SCRIPT'\n(.*?)^SCRIPT$", text, re.DOTALL | re.MULTILINE)[1]
    if form == "github":
        block = re.search(r"- run: \|\n((?: {10}.*\n|\n)*)", text)[1]
        return "NUMBER=0\n" + re.sub("^ {10}", "", block, flags=re.MULTILINE)
    return text


@names("shell double_quoted newline dash escape bidi marker")
@pytest.mark.parametrize("way", ["folder", "sdist", "setting", "requirement"])
def test_in_an_emitted_build(sandbox, name, way):
    requires = [f"a{name}" if way == "requirement" else "a"]
    pyproject = f"# cuda\n[build-system]\nrequires = {json.dumps(requires)}\n".encode()
    source = f"./{name}.d" if way == "folder" else "p"
    sandbox.write(f"{source}/pyproject.toml", pyproject)
    if way == "sdist":
        source, buffer = f"./{name}.tar.gz", io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.add(sandbox.path("p"), "p")
        sandbox.write(source, gzip.compress(buffer.getvalue()))
    words = ["build", source, "--gpu=T4", "--python=3.11", "--offline"]
    words += [f"--set=A={name}"] * (way == "setting")
    for form in ("script", "slurm", "dockerfile", "github"):
        outcome = sandbox.run(*words, f"--emit={form}", env={"CLICOLOR_FORCE": "1"})
        if outcome.code == 2 and ACTIVE.search(name):
            continue
        assert outcome.code == 0, outcome.stderr
        # Without -e the shell goes on past the programs that it cannot find, and so evaluates every line.
        assert not evaluates_the_name(sandbox, script_in(form, outcome.stdout).replace("set -eu\n", ""))
        [mark_of_the_last_line] = sandbox.path("tmp").glob(".built-*")
        mark_of_the_last_line.unlink()
        assert not acts_on_a_terminal(outcome)
