"""Random sequences of fix, kill, edit, install, sync and undo in a project.

After each step, nothing of the user's is lost and the project still locks.
STRESS_SEEDS=300 plays more of them.
"""

import contextlib
import os
import random
import signal
import time

import pytest
from shop import head

STEPS = 9


class Story:
    def __init__(self, shop, seed):
        self.shop, self.random, self.log = shop, random.Random(seed), []
        # Poetry takes seconds to start.
        self.tool = "poetry" if seed % 10 == 3 else "uv"
        self.lines, self.added, self.installed, self.patches, self.plain = [], [], [], {}, "1"
        shop.stock(fill=40).publish("loose", "1", requires=["ops"])
        needs = self.random.choice(['"user"', '"ops>=3"', '"loose"'])
        shop.uv_project(needs) if self.tool == "uv" else shop.poetry_project(head(needs))

    def fix(self):
        code, answer = self.shop.fix("--yes")
        self.log.append(answer.get("error") or answer["obstacles"])
        if code == 0 and answer["applied"]:
            self.forget_replaced_patches()
            self.sync()
            assert self.shop.run("check").code == 0, self.log
        # Only work of the user's that is in the way may stop it.
        assert code == 0 or self.patches or "installed after the fix" in str(answer), self.log

    def forget_replaced_patches(self):
        """A fix replaces a patched package like any other, and its journal keeps the patch."""
        for path, text in list(self.patches.items()):
            if not path.exists() or path.read_text() != text:
                kept = self.shop.env.glob(".kernelfit/undo-v1/*/files/*")
                assert any(file.read_bytes() == text.encode() for file in kept), self.log
                del self.patches[path]

    def kill(self, flag="--yes", seconds=0.25):
        """Mostly once the journal has been written, as nothing is touched before that."""
        journals = self.shop.env / ".kernelfit/undo-v1"

        def marks():
            with contextlib.suppress(FileNotFoundError):
                return {(path, path.stat().st_mtime_ns) for path in journals.glob("*/journal.json")}

        before, waits = marks(), self.random.random() < 0.8
        process = self.shop.start(flag)
        while waits and process.poll() is None and marks() == before:
            time.sleep(0.001)
        time.sleep(self.random.uniform(0, seconds))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, self.random.choice([signal.SIGKILL, signal.SIGINT]))
        process.wait()
        if flag == "--yes":
            self.forget_replaced_patches()

    def kill_an_undo(self):
        self.kill("--undo", 0.01)

    def undo(self):
        before = self.shop.state()
        code, answer = self.shop.fix("--undo")
        self.log.append(answer.get("error"))
        if code != 0:
            assert self.shop.state() == before, self.log
            assert self.patches or "installed after the fix" in answer["error"], self.log

    def edit(self):
        self.lines.append(f"[tool.mine{len(self.lines)}] # mine")
        self.shop.write("pyproject.toml", f"{self.shop.read()}\n{self.lines[-1]}\n")

    def patch(self):
        path = self.shop.site / "ops/__init__.py"
        if path.exists():
            # An editor makes a new file, where the old one may be linked into uv's cache.
            self.patches[path] = f"# patch {len(self.log)}\n"
            path.unlink()
            path.write_text(self.patches[path])

    def new_package(self):
        name = f"late{len(self.log)}"
        needs = self.random.choice([[], ["extra"]])
        self.shop.publish(name, "1", requires=needs, code="".join(f"import {need}\n" for need in needs))
        return name

    def with_the_tool(self, *words):
        """The user's own sync replaces patched packages, and removes those that the project lacks."""
        self.shop.tool(self.tool, *words, *(["--no-cache"] if self.tool == "poetry" else []))
        self.patches = {
            path: text for path, text in self.patches.items() if path.exists() and path.read_text() == text
        }
        self.installed = [name for name in self.installed if name in self.shop.versions()]

    def add(self):
        self.added.append(self.new_package())
        self.with_the_tool("add", self.added[-1])

    def install(self):
        self.installed.append(self.new_package())
        self.shop.install(self.installed[-1])

    def upgrade(self):
        self.plain = str(int(self.plain) + 1)
        self.shop.publish("plain", self.plain)
        self.with_the_tool(*(["sync", "--upgrade-package"] if self.tool == "uv" else ["update"]), "plain")

    def sync(self):
        self.with_the_tool("sync")

    def is_cut_short(self):
        return "cut short" in self.shop.run("check", "--json").stdout

    def play(self):
        steps = [self.fix] * 4 + [self.undo] * 4 + [self.kill] * 3
        steps += [self.kill_an_undo, self.edit, self.patch, self.add, self.install, self.upgrade, self.sync]
        for _ in range(STEPS):
            step = self.random.choice(steps)
            # The installers themselves give up on a package that is half there.
            if step in (self.add, self.install, self.upgrade, self.sync) and self.is_half_installed():
                step = self.undo
            self.log.append(step.__name__)
            step()
            self.check()

    def is_half_installed(self):
        infos = list(self.shop.site.glob("*.dist-info"))
        listed = [
            row.split(",")[0]
            for info in infos
            if (info / "RECORD").exists()
            for row in (info / "RECORD").read_text().splitlines()
        ]
        return not all(
            (info / "RECORD").exists() and (info / "INSTALLER").exists() for info in infos
        ) or not all((self.shop.site / path).exists() for path in listed)

    def check(self):
        shop, text = self.shop, self.shop.read()
        assert all(line in text for line in self.lines + self.added), self.log
        assert all(path.exists() and path.read_text() == text for path, text in self.patches.items()), (
            self.log
        )
        assert shop.versions()["plain"] == self.plain, self.log
        assert f'name = "plain"\nversion = "{self.plain}"' in shop.read(f"{self.tool}.lock"), self.log
        if self.is_cut_short():
            self.log.append("cut short")
            # A kill may fall between the writing of pyproject.toml and that of the lock file.
            if self.tool == "uv":
                shop.tool("uv", "lock", "--dry-run")
            return
        shop.tool(*(["uv", "lock", "--check"] if self.tool == "uv" else ["poetry", "check", "--lock"]))
        shop.run_python("".join(f"import {name}\n" for name in ["ops", *self.added, *self.installed]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("STRESS_SEEDS", "3"))))
def test_nothing_of_the_user_s_is_lost(shop, seed):
    story = Story(shop, seed)
    story.play()
    print(story.log)
