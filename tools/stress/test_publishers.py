"""The addresses of PyTorch and of other makers, stood in for by a loopback proxy that answers by itself."""

import ssl
import subprocess
import sys

import pytest
import shop
import trustme
from shop import NEW, Shop
from support import Package, fixture
from test_fix_finishes import compiled
from workshop import K40_CODE, K80_CODE, Handler, Reply

HOSTS = ["download.pytorch.org", "github.com", "data.pyg.org", "download.openmmlab.com", "abetlen.github.io"]
PYTORCH = f"https://{HOSTS[0]}/whl"
PYTHON = f"cp3{sys.version_info[1]}"


class Tunnel(Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False


class World(Shop):
    """A shop that also answers for the publishers."""

    def __init__(self, folder, installer="pip"):
        super().__init__(folder, installer)
        self.RequestHandlerClass, self.tls = Tunnel, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority, self.gpu = trustme.CA(), ""
        authority.issue_cert(*HOSTS).configure_cert(self.tls)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for name in ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            self.variables[name] = str(folder / "ca.pem")
        self.variables["https_proxy"] = self.url

    def ask(self, *words):
        return self.run(*words, "--json").json()

    def with_torch(self):
        """The default build of 2.8.0 is too new for a GTX 1080 Ti, and so is the one for CUDA 12.8."""
        self.gpu = "1080ti"
        # PyTorch's index answers 403 for what it does not have.
        self.reply = lambda request: (
            Reply(403) if request.path not in self.files and "/whl" in request.path else request.answer()
        )
        for page, build in [
            ("/public/torch/", torch("2.8.0", "12.8", NEW)),
            ("/whl/cu126/torch/", torch("2.8.0+cu126", "12.6", K40_CODE)),
            ("/whl/cu128/torch/", torch("2.8.0+cu128", "12.8", NEW)),
            ("/whl/cpu/torch/", torch("2.8.0+cpu", "", "cpu.so")),
        ]:
            self.offer(page, build.wheel_name, build.wheel())
        return self

    def torch_version(self):
        return self.run_python("import torch; print(torch.__version__)")


def torch(version, cuda, code):
    files = {
        "torch/__init__.py": f"__version__ = '{version}'".encode(),
        "torch/version.py": f"__version__ = '{version}'\ncuda = {cuda or None!r}\n".encode(),
        "torch/lib/libtorch_cuda.so": fixture(code),
    }
    return Package("torch", version, files)


def extension(name, version, code):
    module = name.replace("-", "_")
    return Package(name, version, {f"{module}/__init__.py": b"", f"{module}/k.so": fixture(code)})


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_fix_takes_the_same_release_from_pytorch_s_own_index(tmp_path, installer):
    with World(tmp_path, installer) as world:
        world.with_torch().install("torch").mend()
        assert world.torch_version() == "2.8.0+cu126"
        world.undo()
        assert world.torch_version() == "2.8.0"


def uv_index(variant):
    return f'[[tool.uv.index]]\nname = "{variant}"\nurl = "{PYTORCH}/{variant}"\nexplicit = true\n'


BY_EXTRA = """[project.optional-dependencies]
cpu = ["torch>=2"]
gpu = ["torch>=2.1"]
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
[tool.uv.sources]
torch = [{ index = "cpu", extra = "cpu" }, { index = "cu128", extra = "gpu" }]
"""
OF_POETRY = f'[tool.poetry.dependencies]\npython = "~{shop.PYTHON}"\n'
POETRY_SOURCE = f'[[tool.poetry.source]]\nname = "cu128"\nurl = "{PYTORCH}/cu128"\npriority = "explicit"\n'
# Each project's tool, dependencies and tables, and what has to stand in its pyproject.toml afterwards.
PROJECTS = {
    "uv": ("uv", '"torch"', "", "marker = \"sys_platform == 'linux' and platform_machine"),
    "uv, through another": ("uv", '"user"', "", 'kernelfit = ["torch==2.8.0; '),
    "uv, cu128": (
        "uv",
        '"torch"',
        uv_index("cu128") + '[tool.uv.sources]\ntorch = { index = "cu128" }\n',
        '"pytorch-cu126"',
    ),
    "uv, cpu": (
        "uv",
        '"torch"',
        uv_index("cpu") + '[tool.uv.sources]\ntorch = { index = "cpu" }\n',
        '"pytorch-cu126"',
    ),
    "uv, by extra": (
        "uv",
        "",
        BY_EXTRA + uv_index("cpu") + uv_index("cu128"),
        'cpu = ["torch>=2"]\ngpu = ["torch==2.8.0"]',
    ),
    "poetry": ("poetry", "", OF_POETRY + 'torch = "^2"\n', "sys_platform != 'linux'"),
    "poetry, through another": ("poetry", "", OF_POETRY + 'user = "*"\n', '"pytorch-cu126"'),
    "poetry, cu128": (
        "poetry",
        "",
        OF_POETRY + 'torch = { version = "^2", source = "cu128" }\n' + POETRY_SOURCE,
        '"pytorch-cu126"',
    ),
    "poetry, a group": (
        "poetry",
        "",
        shop.head("") + '[dependency-groups]\ntrain = ["torch"]\n',
        "group.kernelfit",
    ),
    "poetry, a project table": ("poetry", "", shop.head('"torch"'), '["torch==2.8.0"]'),
}


@pytest.mark.parametrize("layout", PROJECTS)
def test_a_project_s_source_moves_to_pytorch_s_own_index(tmp_path, layout):
    tool, needs, tables, expected = PROJECTS[layout]
    extra = ["--extra", "gpu"] if "extra" in layout else []
    with World(tmp_path, "uv") as world:
        world.with_torch().publish("user", "1", requires=["torch"])
        world.uv_project(needs, tables, *extra) if tool == "uv" else world.poetry_project(tables)
        before = world.read(), world.torch_version()
        world.mend()
        assert expected in world.read()
        world.tool(tool, "sync", *(["--locked", *extra] if tool == "uv" else []))
        assert world.torch_version() == "2.8.0+cu126"
        world.undo()
        assert (world.read(), world.torch_version()) == before


@pytest.mark.parametrize("layout", ["uv", "uv, through another", "uv, cu128", "poetry"])
def test_a_moved_source_is_taken_out_of_a_project_that_has_changed_since(tmp_path, layout):
    tool, needs, tables, _ = PROJECTS[layout]
    with World(tmp_path, "uv") as world:
        world.with_torch().publish("user", "1", requires=["torch"])
        world.publish("late", "1")
        world.uv_project(needs, tables) if tool == "uv" else world.poetry_project(tables)
        before = world.torch_version()
        world.mend()
        world.tool(tool, "add", "late")
        world.undo()
        world.tool(tool, "sync", *(["--locked"] if tool == "uv" else []))
        assert (world.torch_version(), world.versions()["late"]) == (
            before,
            "1",
        ) and "cu126" not in world.read()


def test_a_project_leaves_pytorch_s_index_when_that_does_not_answer(tmp_path):
    with World(tmp_path, "uv") as world:
        older = torch("2.7.1", "12.6", K40_CODE)
        world.with_torch().offer("/public/torch/", older.wheel_name, older.wheel())
        world.uv_project(*PROJECTS["uv, cu128"][1:3])
        world.variables["https_proxy"] = "http://127.0.0.1:1"
        world.mend()
        world.tool("uv", "sync", "--locked")
        assert world.torch_version() == "2.7.1"


# A package, its version, the torch that it goes with, and the page that lists its wheel.
LAYOUTS = [
    ("flash-attn", "2.8.3", ("2.8.0", "12.8"), None),
    ("torch-scatter", "2.1.2", ("2.8.0", "12.8"), "/whl/torch-2.8.0+cu128.html"),
    ("mmcv", "2.2.0", ("2.3.1", "12.1"), "/mmcv/dist/cu121/torch2.3/index.html"),
    ("llama-cpp-python", "0.3.9", None, "/llama-cpp-python/whl/cu130/llama-cpp-python/"),
]


@pytest.mark.parametrize("name, version, host, page", LAYOUTS)
def test_a_makers_wheel_is_read_and_its_command_installs_it(tmp_path, name, version, host, page):
    with World(tmp_path) as world:
        module = name.replace("-", "_")
        world.offer(f"/public/{name}/", f"{module}-{version}.tar.gz", b"")
        if host:
            world.offer("/public/torch/", torch(*host, NEW).wheel_name, torch(*host, NEW).wheel())

        def publish(code):
            if page:
                wheel = extension(name, version, code)
                world.files.pop(page, None)
                world.offer(page, wheel.wheel_name, wheel.wheel())
            else:
                file = f"{module}-{version}+cu12torch2.8cxx11abiTRUE-{PYTHON}-{PYTHON}-linux_x86_64.whl"
                path = f"/Dao-AILab/flash-attention/releases/download/v{version}/{file}"
                world.put(path, extension(name, f"{version}+cu12torch2.8cxx11abiTRUE", code).wheel())

        def resolve():
            return world.ask("resolve", name, "--gpu", "3090", "--index-url", world.index("public"))

        assert "have no wheel" in str(resolve()["limits"])
        publish(K80_CODE)
        refused = resolve()
        assert refused["choice"] is None and "has no code for" in str(refused["limits"]), refused
        publish(NEW)
        answer = resolve()
        choice = answer["choice"]
        assert choice, answer["limits"]
        assert (choice["verdict"], choice["evidence"]) == ("runs", "binaries"), choice
        subprocess.run(choice["command"] + " -q", shell=True, env=world.variables, check=True)
        assert world.run_python(f"import {module}; print('imported')") == "imported"


def flash_attn_for(world, minor, code):
    """Puts the wheel for that torch at its makers' address, and returns the address."""
    linked = compiled(world, "_C.so", "void c10(void); void run(void) { c10(); }", "-l:libc10.so")
    wheel = extension("flash-attn", f"2.8.3+cu12torch{minor}cxx11abiTRUE", code)
    wheel.files["flash_attn/_C.abi3.so"] = linked
    name = f"{wheel.stem}-{PYTHON}-{PYTHON}-linux_x86_64.whl"
    path = f"/Dao-AILab/flash-attention/releases/download/v2.8.3/{name}"
    for spelling in (path, path.replace("+", "%2B")):
        world.put(spelling, wheel.wheel())
    return f"https://github.com{path}"


@pytest.mark.parametrize(("code", "follows"), [(NEW, True), (shop.OLD, False)])
def test_an_extension_follows_torch_if_its_makers_wheel_runs(tmp_path, code, follows):
    with World(tmp_path, "uv") as world:
        world.gpu = "3090"
        for build in (torch("2.8.0", "12.8", shop.OLD), torch("2.7.1", "12.6", NEW)):
            build.files["torch/lib/libc10.so"] = compiled(world, "libc10.so", "void c10(void) {}")
            world.offer("/public/torch/", build.wheel_name, build.wheel())
        flash_attn_for(world, "2.7", code)
        world.install("torch==2.8.0", flash_attn_for(world, "2.8", NEW))
        exit_code, repair = world.fix("--dry-run")
        assert (exit_code, "fix --build" in str(repair["obstacles"])) == (
            (0, False) if follows else (1, True)
        )
        world.fix("--yes")
        assert world.torch_version() == "2.7.1"
        assert ("torch2.7" in world.versions()["flash_attn"]) == follows
        world.undo()
        assert "torch2.8" in world.versions()["flash_attn"]
