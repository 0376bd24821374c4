"""Input that would take unbounded memory, time or disk is refused, and none is written outside its folder."""

import base64
import bz2
import copy
import gzip
import hashlib
import io
import json
import os
import re
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest
from support import MB, Package, fixture, zipped

GB = 1 << 30
WHEEL = "wheels/" + Package().wheel_name
INFO = "demo-1.0.dist-info"
SITE = "env/lib/python3.11/site-packages"
DEEP = 50_000
ELF_HEAD = fixture("cpu.so")
PROJECT = {"p/CMakeLists.txt": b"project(p LANGUAGES CUDA)\n", "p/a.cu": b""}
# Libraries, by how they fare on a K40.
FITS, NEEDS_RETARGET = "cu11-35-60-ptx60.so", "cu11-37-70-lz4.so"

# The input's name replaces the @.
COMMANDS = {
    "check": "check @ --gpu K40",
    "inspect": "inspect @ --kernels",
    "extract": "inspect @ --extract out",
    "retarget": "retarget @ --gpu K40 -o out",
    "fleet": "fleet @ --gpu K40",
    "diff": "diff @ @ --gpu K40 --fail-on-loss",
    "index": "index wheels -o out",
    "plan": "build @ --gpu T4 --plan",
    "lint": "lint @ --gpu T4 --cuda 12.4",
    "explain": "explain @",
    "machine": "fleet torch==2.5.1 --python 3.11 --machine @",
    "matrix": "build --matrix @ --gpu T4 --plan",
}
READERS = "check inspect extract retarget fleet diff"


def each(commands):
    return pytest.mark.parametrize("command", commands.split())


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


def survives(sandbox, command, target="", timeout=30, **options):
    """Runs a command under the caps. It may give any answer, but it must give one."""
    words = [target if word == "@" else word for word in COMMANDS.get(command, command).split()]
    caps = {"memory": 768 * MB, "cpu": 10, "file_size": 512 * MB, **options}
    try:
        outcome = sandbox.run(*words, "--offline", timeout=timeout, **caps)
    except subprocess.TimeoutExpired:
        pytest.fail(f"no answer within {timeout} seconds", pytrace=False)
    code, tail = outcome.code, outcome.stderr[-300:]
    assert code in (0, 1, 2, 3) and not re.search("panicked|out of memory", outcome.text), f"{code}: {tail}"
    return outcome


def refuses(sandbox, command, target, cause, **options):
    outcome = survives(sandbox, command, target, **options)
    code, text = outcome.code, outcome.text[:2000]
    if command == "index":
        assert "was skipped" in text and not list(sandbox.root.glob("out/**/*.whl")), text
    else:
        assert code in (2, 3), text
    # The verdict of diff is a table that has no room for causes.
    assert re.search(cause, outcome.text) or (command, code) == ("diff", 3), text


def sound():
    return Package(code=NEEDS_RETARGET)


def deflated_zeros(head, size):
    """After a full flush a block stands alone, so one block can be repeated."""
    packer = zlib.compressobj(9, zlib.DEFLATED, -15)
    start = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + block * (size // MB) + packer.flush()


def zstd(*parts):
    """A zstd frame, which Python cannot write itself. A number stands for that many zeros."""
    step, blocks = 128 << 10, []
    for part in parts:
        if isinstance(part, int):
            blocks.append((step << 3 | 2).to_bytes(4, "little") * (part // step))
        else:
            chunks = (part[at : at + step] for at in range(0, len(part), step))
            blocks += [(len(chunk) << 3).to_bytes(3, "little") + chunk for chunk in chunks]
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(blocks) + b"\x01\x00\x00"


def gzipped_zeros(head, size):
    return gzip.compress(head) + gzip.compress(bytes(4 * MB)) * (size // (4 * MB))


def forged_wheel(names, packed, size, method=zipfile.ZIP_DEFLATED, crc=0, copies=0, code=FITS):
    """A sound wheel, and members whose directory entries say what they are told to."""
    members = Package(code=code).members()
    buffer = io.BytesIO(zipped({name: members[name] for name in members if name not in names}))
    with zipfile.ZipFile(buffer, "a") as archive:
        for name in names:
            archive.writestr(name, packed)
            info = archive.getinfo(name)
            info.compress_type, info.file_size, info.CRC = method, size, crc
        for number in range(copies):
            archive.filelist.append(copy.copy(info))
            archive.filelist[-1].filename = f"demo/{number}.so"
    return buffer.getvalue()


def header(name, size=0, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.size, info.type, info.linkname = size, kind, link
    return info.tobuf(tarfile.GNU_FORMAT)


def entry(name, content):
    """A text for `content` makes a symbolic link."""
    if isinstance(content, str):
        return header(name, 0, tarfile.SYMTYPE, content)
    return header(name, len(content)) + content + bytes(-len(content) % 512)


def entries(files):
    return b"".join(entry(name, content) for name, content in files.items())


def tar(files):
    return entries(files) + bytes(1024)


def sparse(name, size):
    """A GNU sparse entry: the start of a library, then one hole."""
    block = bytearray(header(name, 512, tarfile.GNUTYPE_SPARSE))
    number = [b"\x80" + value.to_bytes(11, "big") for value in (0, 512, size, 0)]
    block[386:434], block[483:495], block[148:156] = b"".join(number), number[2], b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    return bytes(block) + ELF_HEAD[:512]


def image(layer, repeats=1):
    digests = ["sha256:" + hashlib.sha256(layer).hexdigest()] * repeats
    config = {"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": digests}}
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"] * repeats}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return tar({"layer.tar": layer, **documents})


def fatbin(stored, flags=0, size=0, kind=2):
    padded = stored + bytes(-len(stored) % 8)
    packed = len(stored) if flags else 0
    head = struct.pack("<HHIQI4xHHI8xQ8xQ", kind, 0x101, 64, len(padded), packed, 0, 6, 35, flags, size)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 64 + len(padded)) + head + padded


def ptx(kernel):
    return f".version 6.0\n.target sm_35\n.address_size 64\n.visible .entry {kernel}()\n{{\nret;\n}}\n"


def environment(sandbox):
    sandbox.write("env/pyvenv.cfg", "version = 3.11.0\n")
    sandbox.install(sound(), SITE)


def written_outside(sandbox):
    return [path for path in sandbox.root.parent.rglob("*escaped*") if not path.is_dir()]


@each(READERS + " index")
@cases(library="demo/big.so", metadata=f"{INFO}/METADATA")
def test_a_member_that_inflates_a_thousandfold(sandbox, command, case):
    sandbox.write(WHEEL, forged_wheel([case], deflated_zeros(ELF_HEAD, GB), GB + len(ELF_HEAD)))
    refuses(sandbox, command, WHEEL, "size limit")


@each(READERS + " index")
def test_a_member_that_is_longer_than_it_says(sandbox, command):
    sandbox.write(WHEEL, forged_wheel(["demo/big.so"], deflated_zeros(ELF_HEAD, GB), MB))
    refuses(sandbox, command, WHEEL, "longer than")


@each("check retarget index")
def test_a_record_that_inflates_is_refused_or_never_read(sandbox, command):
    sandbox.write(WHEEL, forged_wheel([f"{INFO}/RECORD"], deflated_zeros(b"", GB), GB, code=NEEDS_RETARGET))
    survives(sandbox, command, WHEEL)


@each("check extract index")
def test_many_members_that_each_stay_below_the_limit(sandbox, command):
    size, crc = 250 * MB, zlib.crc32(ELF_HEAD)
    for _ in range(size // MB):
        crc = zlib.crc32(bytes(MB), crc)
    names = [f"demo/{number}.so" for number in range(250)]
    sandbox.write(WHEEL, forged_wheel(names, zstd(ELF_HEAD, size), size + len(ELF_HEAD), 93, crc))
    refuses(sandbox, command, WHEEL, "size limit")


@each(READERS + " index")
def test_members_that_share_their_bytes(sandbox, command):
    sandbox.write(WHEEL, forged_wheel(["demo/big.so"], deflated_zeros(ELF_HEAD, MB), MB, copies=1000))
    refuses(sandbox, command, WHEEL, "overlaps")


@each("check inspect extract fleet diff")
@cases(
    conda=lambda head: zipped({"pkg-demo.tar.zst": zstd(head, 8 * GB)}),
    bzip2=lambda head: bz2.compress(head) + bz2.compress(bytes(MB)) * 8192,
)
def test_a_conda_package_that_inflates(sandbox, command, case):
    sandbox.write("demo.conda", case(header("lib/big.so", 8 * GB) + ELF_HEAD))
    refuses(sandbox, command, "demo.conda", "size limit")


@each("plan")
@cases(
    gzip=lambda: gzipped_zeros(header("p/big", GB), GB),
    zip=lambda: forged_wheel(["p/big"], deflated_zeros(b"", GB), GB),
    sparse=lambda: gzip.compress(entries(PROJECT) + sparse("p/big", 1024 * GB) + bytes(1024)),
    name=lambda: gzipped_zeros(header("name", GB, tarfile.GNUTYPE_LONGNAME), GB),
)
def test_a_source_distribution_that_inflates(sandbox, command, case):
    sandbox.write("p-1.tar.gz", case())
    refuses(sandbox, command, "p-1.tar.gz", "size limit|sparse")
    assert not list(sandbox.root.glob("cache/**/big"))


@each("check")
@cases(
    layer=lambda: image(zstd(header("big", 64 * GB), 64 * GB)),
    metadata=lambda: image(zstd(header(f"{INFO}/METADATA", 8 * GB), 8 * GB)),
    name=lambda: image(zstd(header("name", 8 * GB, tarfile.GNUTYPE_LONGNAME), 8 * GB)),
    sparse=lambda: image(sparse("big.so", 1024 * GB) + bytes(1024)),
    outer=lambda: zstd(header("big", 256 * GB), 256 * GB),
    outer_layer=lambda: zstd(header("layer.tar", 256 * GB), 256 * GB),
    outer_name=lambda: zstd(header("name", 8 * GB, tarfile.GNUTYPE_LONGNAME), 8 * GB),
    repeats=lambda: image(tar({f"{number}": b"" for number in range(5000)}), repeats=DEEP),
)
def test_an_image_that_inflates(sandbox, command, case):
    sandbox.write("image.tar", case())
    refuses(sandbox, command, "image.tar", "size limit|sparse")


@each("inspect fleet diff")
def test_every_reader_of_images_has_the_limit(sandbox, command):
    sandbox.write("image.tar", image(zstd(header(f"{INFO}/METADATA", 8 * GB), 8 * GB)))
    refuses(sandbox, command, "image.tar", "size limit")


@each(READERS + " plan explain machine matrix")
def test_a_device_without_end(sandbox, command):
    refuses(sandbox, command, "/dev/zero", "zero")


@each("check inspect explain")
def test_zeros_without_end_on_standard_input(sandbox, command):
    with open("/dev/zero", "rb") as zeros:
        refuses(sandbox, command, "-", "size limit|binary data", stdin=zeros)


@each("check machine")
def test_text_without_end_on_standard_input(sandbox, command):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes:
        target = "-" if command == "check" else "/dev/stdin"
        refuses(sandbox, command, target, "corrupt|size limit", stdin=yes.stdout)


@pytest.mark.parametrize(
    ("command", "target", "pipe"),
    [
        ("check", "wheels", "wheels/lib.so"),
        ("check", "wheels", "wheels/other-1-py3-none-any.whl"),
        ("check", "wheels", "wheels/manifest.json"),
        ("check", "wheels", "wheels/pyvenv.cfg"),
        ("index", "wheels", "wheels/other-1-py3-none-any.whl"),
        ("check", "env", f"{SITE}/other.pth"),
        ("check", "env", f"{SITE}/other-1.dist-info/METADATA"),
        ("check", "requirements.txt", "more.txt"),
        ("lint", "p", "p/setup.py"),
        ("plan", "p", "p/setup.py"),
        ("machine", "nodes", "nodes/a.json"),
    ],
)
def test_a_pipe_in_a_folder_is_not_waited_for(sandbox, command, target, pipe):
    environment(sandbox)
    sandbox.wheel(sound(), "wheels")
    for name, content in {**PROJECT, "requirements.txt": "-r more.txt", pipe: ""}.items():
        sandbox.write(name, content)
    sandbox.path(pipe).unlink()
    os.mkfifo(sandbox.path(pipe))
    survives(sandbox, command, target, timeout=10)


@each("check extract retarget")
@cases(
    fatbin=struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 1 << 62) + bytes(64),
    zstd=fatbin(zstd(b"\x7fELF"), 0x8000, 1 << 62),
    lz4=fatbin(b"\x40\x7fELF", 0x2000, 1 << 62),
)
def test_an_image_that_claims_a_huge_size(sandbox, command, case):
    sandbox.write("a.fatbin", case)
    refuses(sandbox, command, "a.fatbin", "a.fatbin")


@each("inspect extract")
@cases(zstd=fatbin(zstd(b"\x7fELF"), 0x8000, GB), lz4=fatbin(b"\x40\x7fELF", 0x2000, GB))
def test_a_few_bytes_that_claim_the_largest_allowed_size(sandbox, command, case):
    sandbox.write("a.fatbin", case)
    refuses(sandbox, command, "a.fatbin", "a.fatbin")


@each("inspect")
def test_many_images_that_each_stay_below_the_limit(sandbox, command):
    sandbox.write("a.fatbin", fatbin(zstd(ptx("k").encode(), 128 * MB), 0x8000, 129 * MB, kind=1) * 1000)
    refuses(sandbox, command, "a.fatbin", "a.fatbin")


@each("check")
def test_many_kernels_that_share_one_long_name(sandbox, command):
    symbols, names = struct.pack("<IBBHQQ", 1, 0x12, 0x10, 1, 0, 0) * 20_000, b"\0" + b"k" * (MB - 2) + b"\0"
    tables = [(0, 0, 0, 0), (2, 256, len(symbols), 2), (3, 256 + len(symbols), len(names), 0)]
    head = fixture("cu11-35.cubin")[:32] + struct.pack("<QQI6H", 0, 64, 35, 64, 0, 0, 64, 3, 2)
    sections = b"".join(struct.pack("<4xI16xQQI20x", *table) for table in tables)
    sandbox.write("a.cubin", head + sections + symbols + names)
    refuses(sandbox, command, "a.cubin", "a.cubin")


def doubling_name(levels):
    """Each argument is a pair of the one before it, so the demangled name doubles at every level."""
    places = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:levels]
    return "_Z1f1AIiiE" + "".join(f"S_IS{place}_S{place}_E" for place in places)


@cases(
    pointers="_Z1f" + "P" * DEEP + "i",
    templates="_Z1f" + "1AI" * DEEP + "i" + "E" * DEEP,
    doubling=doubling_name(20),
)
def test_a_kernel_with_a_monstrous_name_is_still_listed(sandbox, case):
    sandbox.write("a.ptx", ptx(case))
    outcome = survives(sandbox, "inspect", "a.ptx")
    assert (outcome.code, len(outcome.stdout) // MB) == (0, 0)


JSON = b'{"items":[' * DEEP
TOML = b"a = " + b"[{a = " * DEEP
MARKER = "(" * DEEP + "os_name == 'posix'" + ")" * DEEP
CONDA = zipped({"pkg-demo.tar.zst": zstd(tar({"info/index.json": b'{"a":' + JSON}))})
REPORT = b"kernelfit-report-v1\n%s\nend-of-report\n" % base64.b64encode(zlib.compress(b'{"a":' + JSON))


@cases(
    snapshot=("machine", "a.json", b"[" * DEEP),
    kubernetes=("machine", "a.json", JSON),
    image=("check", "image.tar", tar({"manifest.json": JSON})),
    conda=("check", "a.conda", CONDA),
    report=("explain", "post.txt", REPORT),
    site=("index", "out/.kernelfit-index.json", JSON),
    lock=("check", "uv.lock", TOML),
    dotted_keys=("check", "uv.lock", b"a." * DEEP + b"a = 1"),
    matrix=("matrix", "matrix.toml", TOML),
    pyproject=("plan", "p-1.zip", zipped({**PROJECT, "p/pyproject.toml": TOML})),
)
def test_a_deeply_nested_document(sandbox, case):
    command, name, content = case
    sandbox.path("wheels").mkdir()
    sandbox.write(name, content)
    assert survives(sandbox, command, name).code == 2


@cases(html="<div>" * DEEP + "<a href=x>" * DEEP, json='{"files":[{"yanked":' + "[" * DEEP)
def test_a_deeply_nested_listing(sandbox, case):
    sandbox.write("links.html", case)
    refuses(sandbox, "check demo --gpu T4 --no-index -f links.html", "", "demo|links.html")


@cases(
    parentheses=MARKER,
    chain=" or ".join(f"extra == 'e{number}'" for number in range(DEEP // 2)),
    pairs=" and ".join(f"(extra == 'a{number}' or 'b{number}' in os_name)" for number in range(40)),
)
def test_a_monstrous_marker_in_a_list(sandbox, case):
    sandbox.write("requirements.txt", f"torch==2.5.1; {case}\n")
    refuses(sandbox, "check", "requirements.txt", "requirements.txt")


@each("check retarget")
def test_a_deeply_nested_marker_in_metadata(sandbox, command):
    package = sound()
    package.requires = [f"nvidia-cublas-cu12; {MARKER}"]
    sandbox.wheel(package, "wheels")
    survives(sandbox, f"{COMMANDS[command]} --no-index -f wheels", "demo")


def test_a_deeply_nested_marker_in_a_lock_file(sandbox):
    sandbox.write("pylock.toml", f'[[packages]]\nname = "torch"\nversion = "2.5.1"\nmarker = "{MARKER}"\n')
    survives(sandbox, "check", "pylock.toml")


@cases(
    cycle={"0.txt": "-r 1.txt\n", "1.txt": "-c 0.txt\n"},
)
def test_requirements_that_include_each_other(sandbox, case):
    for name, text in case.items():
        sandbox.write(name, text)
    refuses(sandbox, "check", "0.txt", "includes")


def test_requirements_that_fan_out(sandbox):
    for level in range(15):
        sandbox.write(f"{level}.txt", f"-r {level + 1}.txt\n" * 10)
    sandbox.write("15.txt", "torch==2.5.1")
    survives(sandbox, "check 0.txt --gpu 8.6")


def test_packages_that_require_each_other(sandbox):
    for name, other in [("torch", "nvidia-cublas-cu12"), ("nvidia-cublas-cu12", "torch")]:
        sandbox.wheel(Package(name, "99", requires=[name, other]), "wheels")
    survives(sandbox, "check torch --gpu 8.6 --no-index -f wheels")


@cases(
    range="n[1-99999999999]|idle|gpu:k40:1|a|p",
    brackets="n" + "[" * DEEP + "|idle|gpu:k40:1" + "(" * DEEP + "|a|p",
    numbers="n4294967295|idle|gpu:k40:99999999999999999999|a|p\nn" + "0" * 70_000 + "1|idle|gpu:k40:1|a|p",
)
def test_monstrous_node_names(sandbox, case):
    sandbox.script("bin/sinfo", f"echo '{case}\nok|idle|gpu:v100:1|b|p'")
    sandbox.wheel(sound(), "wheels")
    assert survives(sandbox, "fleet @", WHEEL).code == 1


@cases(
    zip=lambda inner: zipped({"inner.whl": inner}, zipfile.ZIP_STORED),
    gzip=lambda inner: gzip.compress(inner, 0),
    ar=lambda inner: b"!<arch>\n%-48s%-10d`\n%s" % (b"inner.a/", len(inner), inner),
    image=image,
)
def test_archives_in_archives(sandbox, case):
    content = fixture(FITS)
    for _ in range(200):
        content = case(content)
    sandbox.write("nested", content)
    assert survives(sandbox, "check", "nested").code != 0 or content.startswith(b"!<arch>")


@cases(
    shell=("a.sh", 'A="$B $B"\nB="$A $A"\nexport TORCH_CUDA_ARCH_LIST="$A 3.5 $TORCH_CUDA_ARCH_LIST"\n'),
    cmake=("CMakeLists.txt", "set(A ${A} ${A})\n" * 100 + "set(CMAKE_CUDA_ARCHITECTURES ${A} 35)\n"),
    make=("Makefile", "A = $(A) $(A)\nFLAGS = -arch=sm_$(A) -arch=sm_35\n"),
    shell_nesting=("a.sh", "TORCH_CUDA_ARCH_LIST=" + "${A:-" * 5000 + "3.5" + "}" * 5000),
    cmake_nesting=("CMakeLists.txt", "set(CMAKE_CUDA_ARCHITECTURES " + "(" * DEEP + "35"),
    python_nesting=("setup.py", "a = " + "[" * DEEP + "'-arch=sm_35'" + "]" * DEEP),
)
def test_build_files_that_nest_or_refer_to_themselves(sandbox, case):
    sandbox.write(f"p/{case[0]}", case[1])
    survives(sandbox, "lint p --gpu T4 --cuda 12.4 --fix")


@each("check inspect lint plan")
def test_deep_folders(sandbox, command):
    for name, content in {**PROJECT, "p/" + "d/" * 200 + "a.cu": b""}.items():
        sandbox.write(name, content)
    refuses(sandbox, command, "p", "size limit")


@each("check inspect fleet diff lint plan index machine")
@cases(folder="wheels", environment="env")
def test_link_loops(sandbox, command, case):
    environment(sandbox)
    sandbox.write(f"{SITE}/loop.pth", ".\n..\nhere/here\nself.so\n")
    sandbox.write(f"{case}/CMakeLists.txt", PROJECT["p/CMakeLists.txt"])
    sandbox.wheel(sound(), "wheels")
    loops = {"here": ".", "up": "..", "a": "b", "b": "a", "self.so": "self.so", "self.json": "self.json"}
    for folder in ("wheels", "env", SITE, f"{SITE}/demo"):
        for name, target in loops.items():
            sandbox.path(folder).joinpath(name).symlink_to(target)
    survives(sandbox, command, case)


@each("check inspect")
def test_link_loops_in_an_image(sandbox, command):
    files = {f"{SITE}/{name}": content for name, content in sound().members().items()}
    loops = {f"{SITE}/demo/lib.so": "lib.so/lib.so", "usr": "usr/usr", "env/pyvenv.cfg": "/usr"}
    sandbox.write("image.tar", image(tar({**files, **loops}) + header("a", 0, tarfile.LNKTYPE, "a")))
    survives(sandbox, command, "image.tar")


def escapes(sandbox):
    """Names that lead from any folder of the sandbox to its root or beside it."""
    beside = sandbox.root.parent / "escaped.so"
    climbs = ["../" * depth + "escaped.so" for depth in (1, 2, 3, 4)]
    return [str(beside), *climbs, *(f"p/../{name}" for name in climbs), "..\\..\\escaped.so"]


def test_extracted_images_stay_in_their_folder(sandbox):
    sandbox.wheel(Package(files=dict.fromkeys(escapes(sandbox), fixture("cu12-86.so"))), "wheels")
    assert survives(sandbox, "extract", WHEEL).code == 0
    assert {path.parent for path in written_outside(sandbox)} == {sandbox.path("out")}


@each("retarget index")
def test_names_in_a_wheel_lead_nowhere(sandbox, command):
    files = dict.fromkeys(escapes(sandbox), fixture(NEEDS_RETARGET))
    files[f"{INFO}/METADATA"] = b"Name: ../../escaped\nVersion: 1/../../../escaped\n"
    files[f"{INFO}/WHEEL"] = b"Wheel-Version: 1.0\nTag: py3-none-x/../../escaped\n"
    sandbox.wheel(Package(files=files), "wheels")
    survives(sandbox, command, WHEEL)
    assert written_outside(sandbox) == []


@cases(tar=lambda files: gzip.compress(tar(files)), zip=zipped)
def test_a_source_distribution_stays_in_its_folder(sandbox, case):
    for name in escapes(sandbox):
        sandbox.write("p-1.tar.gz", case({**PROJECT, name: b"text"}))
        survives(sandbox, "plan", "p-1.tar.gz")
    unpacked = sandbox.path("cache/sources-v1")
    assert all(unpacked in path.parent.parents for path in written_outside(sandbox))


@cases(folder=("", "p/link/escaped"), file=("escaped", "p/link"))
def test_a_source_distribution_does_not_write_through_its_links(sandbox, case):
    link = entry("p/link", str(sandbox.root / case[0]))
    sandbox.write("p-1.tar.gz", gzip.compress(entries(PROJECT) + link + tar({case[1]: b"text"})))
    survives(sandbox, "plan", "p-1.tar.gz")
    assert written_outside(sandbox) == []


def test_a_source_distribution_does_not_write_through_a_hard_link(sandbox):
    victim = sandbox.write("victim", "mine")
    link = header("p/link", 0, tarfile.LNKTYPE, str(victim))
    sandbox.write("p-1.tar.gz", gzip.compress(entries(PROJECT) + link + tar({"p/link": b"text"})))
    survives(sandbox, "plan", "p-1.tar.gz")
    assert (victim.read_text(), victim.stat().st_nlink) == ("mine", 1)


def test_saved_nodes_stay_in_their_folder(sandbox):
    nodes = [{"metadata": {"name": name}} for name in escapes(sandbox)]
    sandbox.write("nodes.json", json.dumps({"items": nodes}))
    sandbox.wheel(sound(), "wheels")
    survives(sandbox, "fleet @ --gpu T4 --machine nodes.json --save out", WHEEL)
    assert {path.parent for path in written_outside(sandbox)} == {sandbox.path("out")}


def test_a_site_removes_nothing_outside_itself(sandbox):
    victim = sandbox.write("victim", "mine")
    sandbox.write("out/.kernelfit-index.json", json.dumps({"files": ["../victim", str(victim), "up/victim"]}))
    sandbox.path("out/up").symlink_to("..")
    sandbox.wheel(sound(), "wheels")
    survives(sandbox, "index")
    assert victim.exists()
