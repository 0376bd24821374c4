"""A faulty index gives the right answer or a clear error, and leaves no trace once it is well again.

STRESS_STALLS=1 adds the faults that last until a time-out or through curl's retries, which takes minutes.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support import Sandbox
from workshop import (
    K40_CODE,
    K80_CODE,
    Job,
    Reply,
    Request,
    Server,
    hashes,
    leftovers,
    ranged_wheel,
    without_ranges,
)

CHECKS = ["check_requirement", "check_url"]
COMMANDS = [*CHECKS, "resolve", "retarget_download", "build_sdist", "build_with_toolkit"]
FOR_EVER = 3600
IS_PATIENT = bool(os.environ.get("STRESS_STALLS"))


def changed(**changes):
    return lambda request: replace(request.answer(), **changes)


def status(code, **headers):
    return lambda request: Reply(code, b"busy", {name.replace("_", "-"): headers[name] for name in headers})


def is_listing(request):
    return request.path.endswith(("/", ".json"))


def on_listing(fault):
    return lambda request: fault(request) if is_listing(request) else request.answer()


def on_file(fault, since=0):
    def reply(request):
        return request.answer() if is_listing(request) or request.number < since else fault(request)

    return reply


def once(fault):
    return lambda request: request.answer() if request.is_retry else fault(request)


def whole(fault):
    return lambda request: fault(replace(request, span=None))


def after_the_daily_look(fault):
    """That request is tried only once, and has a test of its own."""
    return lambda request: fault(request) if request.server.asked else request.answer()


def range_from_the_start(request):
    first, last = request.span or (0, None)
    return replace(request, span=request.span and (0, last and last - first)).answer()


def mislabelled_range(request):
    return replace(request.answer(), body=range_from_the_start(request).body)


def other_file(request):
    """A sound wheel of the same length with another verdict, or else the file with one byte changed."""
    content = request.server.files.get(request.path, b"")
    if not request.path.endswith(".whl"):
        return request.answer(content[:-1] + b"!")
    name, version = request.path[1:].split("-")[:2]
    twins = (ranged_wheel(code, name, version)[1] for code in (K80_CODE, K40_CODE))
    return request.answer(next(twin for twin in twins if twin != content))


def redirect_loop(request):
    return Reply(302, headers={"Location": request.path})


PASSING = {
    "pause": once(changed(wait_before=0.3, wait_within=0.3)),
    "cut once": once(changed(is_cut=True)),
    "429 once": once(status(429, Retry_After="0")),
    "503 once": once(status(503)),
    "no ranges": without_ranges,
}
LASTING = {
    "listing cut": on_listing(changed(is_cut=True)),
    "file cut": on_file(whole(changed(is_cut=True))),
    "ranges end": on_file(without_ranges, since=2),
    "wrong range": on_file(range_from_the_start),
    "mislabelled range": on_file(mislabelled_range, since=2),
    "swap after the probe": on_file(other_file, since=1),
    "swap after the directory": on_file(other_file, since=2),
    "wrong hash, whole": on_file(whole(other_file)),
    "redirect loop": on_file(redirect_loop),
    "listing 503": on_listing(status(503)),
    "file 429": on_file(status(429, Retry_After="0")),
}
if IS_PATIENT:
    PASSING["503 until a past date"] = once(status(503, Retry_After="Wed, 21 Oct 2015 07:28:00 GMT"))
    PASSING["stall before, once"] = once(changed(wait_before=FOR_EVER))
    PASSING["stall within, once"] = once(changed(wait_within=FOR_EVER))
    LASTING["listing stalls"] = on_listing(changed(wait_before=FOR_EVER))
    LASTING["file stalls before"] = on_file(changed(wait_before=FOR_EVER))
    LASTING["file stalls within"] = on_file(whole(changed(wait_within=FOR_EVER)))
    LASTING["503 for an hour"] = on_file(status(503, Retry_After=str(FOR_EVER)))
FAULTS = {**PASSING, **LASTING}


def applies(name, fault):
    if name.startswith("build") and ("range" in fault or "swap" in fault):
        return False
    return IS_PATIENT or name != "build_with_toolkit" or fault not in ("listing 503", "file 429")


def answer(job, outcome):
    """What must not depend on the server's mood."""
    document = outcome.json()
    version = (document.get("choice") or {}).get("packages")
    return outcome.code, document.get("verdict"), version, hashes(job.out)


def play(root, name, fault):
    """The outcome and the answer of a run with the fault, and then of one without it."""
    sandbox = Sandbox(root)
    with Server() as server:
        job, runs = Job(sandbox, server, name), []
        if fault and name == "resolve":
            fault = after_the_daily_look(fault)
        for reply in (fault, Request.answer) if fault else (Request.answer,):
            server.reply = reply
            outcome = job.run("--json", timeout=600 if IS_PATIENT else 60)
            assert "panicked" not in outcome.stderr
            runs.append((outcome, answer(job, outcome)))
        assert not leftovers(sandbox)
        return runs


@pytest.fixture(scope="module")
def plays(request, tmp_path_factory):
    """The selected cases run together, because they mostly wait between attempts."""
    items = [item for item in request.session.items if "plays" in item.fixturenames]
    cases = [(item.callspec.params["name"], item.callspec.params["fault"]) for item in items]
    cases = [(name, None) for name in dict(cases)] + cases
    with ThreadPoolExecutor(32) as pool:
        yield {
            (name, fault): pool.submit(play, tmp_path_factory.mktemp("play"), name, FAULTS.get(fault))
            for name, fault in cases
        }


@pytest.mark.parametrize("fault, name", [(f, name) for f in FAULTS for name in COMMANDS if applies(name, f)])
def test_a_fault_never_changes_the_answer(plays, name, fault):
    ((_, right),) = plays[name, None].result()
    (outcome, disturbed), (next_outcome, afterwards) = plays[name, fault].result()
    assert right[0] == 0
    assert afterwards == right, next_outcome.text
    if disturbed == right:
        return
    if name == "resolve":
        # It does not wait for the index, as the catalog has an answer that runs.
        assert outcome.code == 0 and "99.0.0" not in str(disturbed), outcome.text
    else:
        assert fault in LASTING and outcome.code in (2, 3) and not disturbed[-1], outcome.text
        assert any(word in outcome.text for word in ("127.0.0.1", "checksum", "Fetch CUDA")), outcome.text


@pytest.fixture
def job(sandbox, name):
    with Server() as server:
        yield Job(sandbox, server, name)


@pytest.mark.parametrize("name", CHECKS)
def test_ranges_of_another_file_are_not_remembered_under_the_announced_hash(job):
    """Ranges cannot be checked against the hash, so the first answer is about whatever was served."""
    job.server.reply = on_file(other_file)
    job.run()
    job.server.reply = Request.answer
    outcome = job.run()
    assert outcome.code == 0, outcome.text


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", ["check_url"])
def test_a_file_without_a_hash_is_read_again_when_it_changes(job, has_ranges):
    job.args[1] = job.args[1].split("#")[0]
    job.server.reply = Request.answer if has_ranges else without_ranges
    assert job.run().code == 0
    job.server.offer_alone("demo", *ranged_wheel(K80_CODE))
    assert job.run().code == 1
    assert job.run("--offline").code == 1


@pytest.mark.parametrize("name", ["check_url"])
def test_a_server_that_only_trickles_is_given_up(job):
    job.server.reply = on_file(changed(is_trickle=True))
    outcome = job.run()
    assert outcome.code == 2 and "less than 1 kB a second" in outcome.text, outcome.text


@pytest.mark.parametrize("name", ["check_requirement"])
def test_retry_after_is_obeyed(job):
    times = []

    def reply(request):
        times.append(time.monotonic())
        return status(429, Retry_After="1")(request) if len(times) == 1 else request.answer()

    job.server.reply = reply
    assert job.run().code == 0
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("name", ["resolve"])
def test_a_failed_daily_look_is_mentioned_or_repeated(job):
    job.server.reply = status(503)
    assert job.run().code == 0
    job.server.reply = Request.answer
    outcome = job.run()
    assert "99.0.0" in outcome.stdout or job.server.url in outcome.text, outcome.text
