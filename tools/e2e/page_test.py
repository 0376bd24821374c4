"""Tries target/page/index.html in Chromium beside the command line, and leaves screenshots beside it."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

TARGET = Path(__file__).resolve().parents[2] / "target"
FOLDER = TARGET / "page"
POST = "Tesla K40, pytorch 1.3.1, python 3.7 <img src=x>\nCUDA error: no kernel image is available"
CPU_ONLY = "RTX 3060, torch 2.5.1\nAssertionError: Torch not compiled with CUDA enabled"


def kernelfit(*arguments: str, text: str = "") -> str:
    command = [str(TARGET / "debug/kernelfit"), *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False).stdout


def fill(page: Page, **values: str) -> None:
    for name in ("text", "gpu", "driver", "python", "packages"):
        page.fill(f"[name={name}]", values.get(name, ""))
    page.select_option("[name=platform]", values.get("platform", ""))


def answers_as_the_command_line(page: Page) -> None:
    systems = (("3.7", "linux-x86_64"), ("3.10", "windows-x86_64"), ("3.13", "linux-aarch64"))
    for text, (python, platform) in itertools.product((POST, CPU_ONLY), systems):
        fill(page, text=text, python=python, platform=platform, packages="torch")
        flags = ["--python", python, "--platform", platform]
        reply = kernelfit("explain", "--format", "markdown", *flags, text=text)
        expect(page.locator("#reply")).to_have_attribute("data-copy", reply)
        gpu = text.split(",")[0]
        choice = json.loads(kernelfit("resolve", "--offline", "--json", "--gpu", gpu, *flags))["choice"]
        expect(page.locator("#resolution")).to_contain_text(
            choice["command"] if choice else "No official build"
        )


def follows_its_fields(page: Page) -> None:
    output = page.locator("output")
    fill(page, text=POST)
    expect(output).to_contain_text("pip install --force-reinstall torch==1.3.0")
    page.screenshot(path=FOLDER / "explain.png", full_page=True)
    for values, words in (
        ({"text": POST, "gpu": "T4"}, "The text names a Tesla K40"),
        ({"gpu": "<b>x</b>"}, 'no GPU is known by the name "<b>x</b>"'),
        ({"gpu": "T4", "python": "31.0"}, "is not a Python version"),
        ({"gpu": "T4", "driver": "1572.16"}, "is not a driver version"),
        ({"gpu": "GTX 950", "packages": "ctranslate2"}, "pip install ctranslate2==3.24.0"),
        ({"gpu": "T9000", "python": "31.0"}, "is not a Python version"),
        ({"gpu": "T4", "packages": "jax", "python": "3.10.12"}, "jax[cuda12]==0.6.2"),
        ({"gpu": "T4", "packages": "vlm"}, "Did you mean vllm?"),
        ({"gpu": "3060", "packages": "vllm onnxruntime-gpu"}, "onnxruntime-gpu=="),
        ({"gpu": "T4", "packages": "pip install Torch >= 2, <2.3, torchvision"}, "torch==2.2.2 torchvision"),
        ({"gpu": "T4", "packages": "torch 2.4"}, "torch==2.4.1"),
        ({"gpu": "1080ti", "driver": "470.256.02"}, "torch==2.7.1+cu118"),
        ({"gpu": "V100", "packages": "vllm"}, "bfloat16"),
        ({"gpu": "1080ti"}, "torch==2.14.1+cu126"),
    ):
        fill(page, **values)
        expect(output).to_contain_text(words)
    expect(output.locator("tr", has_text="2.8.0")).to_contain_text("cu128 fails")
    fill(page, gpu="K40", python="3.10")
    expect(output.locator("tr", has_text="1.3.0")).to_have_count(0)
    fill(page, text="RTX 5090, vllm 0.8.5: no kernel image is available")
    expect(output).to_contain_text("Diagnosis")
    expect(page.locator("#resolution")).to_have_count(0)


def passes_its_answer_on(page: Page) -> None:
    fill(page, gpu="GTX 1080 Ti", python="3.11")
    page.click("#link")
    expect(page.locator("#link")).to_have_text("Copied")
    link = page.evaluate("navigator.clipboard.readText()")
    fill(page)
    page.goto(link)
    expect(page.locator("[name=gpu]")).to_have_value("GTX 1080 Ti")
    expect(page.locator("#resolution")).to_contain_text("Python 3.11")

    page.set_viewport_size({"width": 320, "height": 1400})
    page.screenshot(path=FOLDER / "resolve.png")
    expect(page.locator("html")).to_have_js_property("scrollWidth", 320)


def a_link_holds_the_answer(browser: Browser, address: str) -> None:
    page = browser.new_page(user_agent="Mozilla/5.0 (Windows NT 10.0; Win64; x64)")
    # The text is pasted while the core is still loading.
    page.add_init_script(
        "const compile = WebAssembly.compile;"
        "const pause = () => new Promise((go) => setTimeout(go, 1500));"
        "WebAssembly.compile = (bytes) => pause().then(() => compile(bytes));"
    )
    page.goto(address)
    fill(page, text=f"My secret project. {CPU_ONLY}")
    expect(page.locator("output")).to_contain_text("Commands are for windows-x86_64")
    command = page.locator("output pre").first
    expect(command).to_contain_text("--index-url")
    words, link = command.inner_text(), page.url
    page.reload()
    expect(page.locator("[name=text]")).to_have_value(f"My secret project. {CPU_ONLY}")
    page.goto("about:blank")
    page.go_back()
    expect(command).to_have_text(words)
    page.evaluate("navigator.clipboard.writeText = () => Promise.reject(new Error('refused')); undefined")
    page.evaluate("window.prompt = (_, text) => { document.title = text; }; undefined")
    page.click("#link")
    expect(page).to_have_title(link)

    phone = browser.new_page(
        viewport={"width": 360, "height": 640}, user_agent="Mozilla/5.0 (Linux; Android 14)"
    )
    phone.goto(link)
    expect(phone.locator("output pre").first).to_have_text(words)
    expect(phone.locator("output pre").first).to_be_in_viewport()
    expect(phone.locator("body")).not_to_contain_text("secret")
    phone.screenshot(path=FOLDER / "phone.png")
    phone.fill("[name=gpu]", "Jetson Orin")
    expect(phone.locator("output")).to_contain_text("linux-aarch64")
    assert "Jetson" in phone.url
    phone.goto(link.replace("facts=1.", "facts=1.A"))
    expect(phone.locator("output")).to_contain_text("cut short or changed")


def main() -> None:
    # An unoptimised build on a busy machine is slow to answer, and speed is not what is tested.
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        events: list[str] = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", lambda error: events.append(str(error)))
        address = (FOLDER / "index.html").as_uri()
        page.goto(address)
        follows_its_fields(page)
        answers_as_the_command_line(page)
        passes_its_answer_on(page)
        a_link_holds_the_answer(browser, address)
        if events != [address]:
            raise SystemExit(f"the page made requests or raised errors: {events}")
        print("ok: the page answers as the command line does, and makes no request")


if __name__ == "__main__":
    main()
