/** @typedef {{memory: WebAssembly.Memory, buffer(len: number): number, answer(): number}} Core */

/** @returns {Promise<WebAssembly.Module>} */
async function compile() {
  const packed = Uint8Array.from(atob(document.getElementById("core")?.textContent ?? ""), (c) => c.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(stream).arrayBuffer());
}

/**
 * @param {Core} core
 * @param {HTMLFormElement} form
 * @returns {string} HTML, in which the core has escaped all text
 */
function ask(core, form) {
  const data = new FormData(form);
  const fields = ["gpu", "driver", "python", "platform", "text"].map((name) => data.get(name));
  const input = new TextEncoder().encode(fields.join("\n"));
  // Each call may grow the memory, so its buffer is looked up afterwards.
  const start = core.buffer(input.length);
  new Uint8Array(core.memory.buffer).set(input, start);
  const len = core.answer();
  const result = core.buffer(len);
  return new TextDecoder().decode(new Uint8Array(core.memory.buffer, result, len));
}

const core = /** @type {Core} */ ((await WebAssembly.instantiate(await compile())).exports);
const [form] = document.forms;
const [output] = document.getElementsByTagName("output");
const update = () => {
  output.innerHTML = ask(core, form);
};
form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
update();
