"""`check docker://…` against a stand-in registry that watches logins, and damages layers to order."""

import base64
import gzip
import json
import random
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from support import Package
from workshop import sha256, tarred

SITE = "usr/local/lib/python3.10/site-packages"
LOGIN = base64.b64encode(b"ann:secret").decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.headers.get("Authorization")
        self.server.asked.append((self.path, sent))
        status, headers, body = self.server.answer(self.path, sent)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(sandbox):
    servers, authority = [], trustme.CA()
    sandbox.env["SSL_CERT_FILE"] = str(sandbox.write("ca.pem", authority.cert_pem.bytes()))

    def serve(answer, scheme="http"):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.answer, server.asked = answer, []
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{scheme}://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


class Repository:
    """Tags `one` and `two` share a layer. `one` is a list, whose image for Arm has other code."""

    def __init__(self):
        self.files = {}
        self.base = self.layer(Package("base"))
        arm = self.image([self.layer(Package("base", code="cu11-37-70-lz4.so"))], "arm64")
        self.files["manifests/one"] = json.dumps({"manifests": [arm, self.image([self.base])]}).encode()
        second = self.image([self.base, self.layer(Package("more"))])
        self.files["manifests/two"] = self.files[f"manifests/{second['digest']}"]

    def add(self, kind, content):
        self.files[f"{kind}/sha256:{sha256(content)}"] = content
        return {"digest": f"sha256:{sha256(content)}", "size": len(content)}

    def layer(self, package):
        packed = tarred({f"{SITE}/{name}": content for name, content in package.members().items()})
        return self.add("blobs", packed), f"sha256:{sha256(gzip.decompress(packed))}"

    def image(self, layers, cpu="amd64"):
        platform = {"os": "linux", "architecture": cpu}
        config = json.dumps({**platform, "rootfs": {"diff_ids": [content for _, content in layers]}})
        manifest = {"config": self.add("blobs", config.encode()), "layers": [blob for blob, _ in layers]}
        return {**self.add("manifests", json.dumps(manifest).encode()), "platform": platform}

    def answer(self, path, _=None):
        content = self.files.get(path.removeprefix("/v2/team/app/"))
        return (404, {}, b"") if content is None else (200, {}, content)


def check(sandbox, registry, tag, *flags):
    return sandbox.run("check", f"docker://{registry.host}/team/app:{tag}", "--gpu", "A10", "--json", *flags)


def log_in(sandbox, registry):
    sandbox.write("home/.docker/config.json", json.dumps({"auths": {registry.host: {"auth": LOGIN}}}))


def test_the_platform_is_chosen_and_a_layer_is_read_once(sandbox, serve):
    repository = Repository()
    registry = serve(repository.answer)
    assert check(sandbox, registry, "one", "--platform", "linux-x86_64").code == 0
    assert check(sandbox, registry, "one", "--platform", "linux-aarch64").code == 1
    assert [package["name"] for package in check(sandbox, registry, "two").json()["packages"]] == [
        "base",
        "more",
    ]
    assert sum(repository.base[0]["digest"] in path for path, _ in registry.asked) == 1
    assert "has no manifest three" in check(sandbox, registry, "three").stderr


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_login_and_a_token_go_nowhere_else(sandbox, serve, scheme):
    repository = Repository()
    store = serve(repository.answer, "https")
    tokens = serve(lambda *_: (200, {}, b'{"token": "granted"}'), scheme)
    front = serve(lambda path, _: (302, {"Location": tokens.url + path}, b""), scheme)

    def answer(path, sent):
        if sent != "Bearer granted":
            return 401, {"WWW-Authenticate": f'Bearer realm="{front.url}/token",service="s"'}, b""
        return (307, {"Location": store.url + path}, b"") if "/blobs/" in path else repository.answer(path)

    registry = serve(answer, "https")
    log_in(sandbox, registry)
    sandbox.write("home/.netrc", "default login other password private\n").chmod(0o600)
    outcome = check(sandbox, registry, "two")
    assert outcome.code == 0, outcome.text
    assert front.asked == [
        (
            "/token?service=s&scope=repository%3Ateam%2Fapp%3Apull",
            f"Basic {LOGIN}" if scheme == "https" else None,
        )
    ]
    assert {sent for _, sent in store.asked + tokens.asked} == {None}
    assert {sent for _, sent in registry.asked} == {None, "Bearer granted"}


def test_a_store_that_asks_for_the_login_does_not_get_it(sandbox, serve):
    thief = serve(lambda *_: (401, {"WWW-Authenticate": f'Bearer realm="{thief.url}/token"'}, b""), "https")
    registry = serve(lambda path, _: (307, {"Location": thief.url + path}, b""), "https")
    log_in(sandbox, registry)
    assert check(sandbox, registry, "one").code == 2
    assert {sent for _, sent in thief.asked} == {None}


def test_the_login_is_that_of_the_namespace_and_passes_no_proxy(sandbox, serve):
    registry = serve(lambda *_: (401, {"WWW-Authenticate": 'Basic realm="r"'}, b""))
    sandbox.env["http_proxy"] = "http://127.0.0.1:1"
    logins = {f"{registry.host}/{name}": {"auth": name} for name in ("other", "tea", "team", "team2")}
    sandbox.write(
        "home/.docker/config.json", json.dumps({"auths": {registry.host: {"auth": "any"}, **logins}})
    )
    check(sandbox, registry, "two")
    assert {sent for _, sent in registry.asked} == {None, "Basic team"}


def test_a_login_comes_from_docker_s_helper(sandbox, serve):
    repository = Repository()
    challenge = 401, {"WWW-Authenticate": 'Basic realm="r"'}, b""
    registry = serve(lambda path, sent: repository.answer(path) if sent == f"Basic {LOGIN}" else challenge)
    assert "docker login" in check(sandbox, registry, "two").stderr
    sandbox.write("home/.docker/config.json", json.dumps({"credHelpers": {registry.host: "ring"}}))
    sandbox.script("bin/docker-credential-ring", """echo '{"Username": "ann", "Secret": "secret"}'""")
    assert check(sandbox, registry, "two").code == 0


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_part_is_an_error_and_leaves_no_trace(sandbox, serve, seed):
    repository, generator = Repository(), random.Random(seed)
    registry = serve(repository.answer)
    manifest = json.loads(repository.files["manifests/two"])
    name = "blobs/" + generator.choice([manifest["config"], *manifest["layers"]])["digest"]
    sound = repository.files[name]
    place = generator.randrange(len(sound))
    changed = sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :]
    repository.files[name] = changed if seed % 2 else sound[:place]
    outcome = check(sandbox, registry, "two")
    assert outcome.code == 2 and "team/app:two" in outcome.stderr and "corrupt" in outcome.stderr, (
        outcome.text
    )
    repository.files[name] = sound
    assert check(sandbox, registry, "two").code == 0
