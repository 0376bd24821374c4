/** @typedef {{memory: WebAssembly.Memory, buffer(len: number): number, answer(): number}} Core */

/** @returns {Promise<WebAssembly.Module>} */
async function compile() {
  const packed = Uint8Array.from(atob(document.getElementById("core")?.textContent ?? ""), (c) => c.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(stream).arrayBuffer());
}

const core = /** @type {Core} */ ((await WebAssembly.instantiate(await compile())).exports);

/**
 * @param {"read" | "follow" | "show" | "packages"} verb
 * @param {string} body
 * @returns {string} For `show`, HTML in which the core has escaped all text
 */
function ask(verb, body) {
  const input = new TextEncoder().encode(`${verb}\n${body}`);
  // Each call may grow the memory, so its buffer is looked up afterwards.
  const start = core.buffer(input.length);
  new Uint8Array(core.memory.buffer).set(input, start);
  const len = core.answer();
  const result = core.buffer(len);
  return new TextDecoder().decode(new Uint8Array(core.memory.buffer, result, len));
}

/** @returns {string} The platform of this browser, if CUDA runs there. A phone says nothing about its owner's computer. */
function browserPlatform() {
  const agent = navigator.userAgent;
  if (agent.includes("Windows")) {
    return "windows-x86_64";
  }
  return agent.includes("Linux aarch64") && !agent.includes("Android") ? "linux-aarch64" : "linux-x86_64";
}

/** @param {string} selector */
function element(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {string} name */
function field(name) {
  return /** @type {HTMLInputElement} */ (element(`[name=${name}]`));
}

const LINKED = ["gpu", "driver", "python", "platform", "packages"];
// A longer text is read once the typing pauses, and is not kept for a reload.
const LONG_TEXT = 100_000;
let facts = "";
let browser = browserPlatform();
let pendingRead = 0;

/** Shows the answer, and has the address follow the fields. */
function show() {
  const [gpu, driver, python, platform, packages] = LINKED.map((name) => field(name).value);
  element("output").innerHTML = ask("show", [gpu, driver, python, platform, browser, packages].join("\n"));
  const text = field("text").value;
  element("#from-link").hidden = !facts || text !== "";

  const values = new URLSearchParams();
  for (const name of LINKED.filter((name) => field(name).value)) {
    values.set(name, field(name).value);
  }
  if (facts) {
    values.set("facts", facts);
  }
  if (values.size > 0) {
    values.set("browser", browser);
  }
  const address = new URL(`#${values}`, location.href).href;
  element("#link").dataset.copy = address;
  // The text stays in this tab's history, and out of the address.
  history.replaceState(text.length > LONG_TEXT ? "" : text, "", values.size > 0 ? address : location.pathname);
}

function readText() {
  facts = ask("read", field("text").value);
  show();
}

/** @param {Map<string, string>} entered Fields by name. Those that are filled win over the address */
function readAddress(entered) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const name of LINKED) {
    field(name).value = entered.get(name) || (values.get(name) ?? "");
  }
  browser = values.get("browser") ?? browserPlatform();
  field("text").value = entered.get("text") || (typeof history.state === "string" ? history.state : "");
  // Whoever opens a link has come for its answer.
  element("main").classList.toggle("linked", values.size > 0 && history.state === null);
  if (field("text").value) {
    readText();
    return;
  }
  facts = values.get("facts") ?? "";
  ask("follow", facts);
  show();
}

/** @param {Event} event */
function onInput(event) {
  if (event.target !== field("text")) {
    show();
    return;
  }
  clearTimeout(pendingRead);
  if (field("text").value.length > LONG_TEXT) {
    pendingRead = setTimeout(readText, 400);
  } else {
    readText();
  }
}

/** @param {MouseEvent} event */
async function copy(event) {
  const button = event.target;
  if (!(button instanceof HTMLButtonElement) || !button.dataset.copy) {
    return;
  }
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
  } catch {
    prompt("The browser does not let the page copy. Copy it from here:", button.dataset.copy);
    return;
  }
  button.dataset.label ??= button.textContent ?? "";
  button.textContent = "Copied";
  setTimeout(() => {
    button.textContent = button.dataset.label ?? "";
  }, 1500);
}

for (const name of ask("packages", "").split(" ")) {
  element("#packages").append(new Option(name));
}
element("form").addEventListener("input", onInput);
element("form").addEventListener("submit", (event) => event.preventDefault());
element("#forget").addEventListener("click", readText);
document.addEventListener("click", copy);
window.addEventListener("popstate", () => readAddress(new Map()));
// Something may have been entered while the core was loading.
readAddress(new Map([...LINKED, "text"].map((name) => [name, field(name).value])));
