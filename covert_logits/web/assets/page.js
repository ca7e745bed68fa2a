// The token stays in this tab, and travels only in a header. Results are worded by the server.
const byId = (id) => document.getElementById(id);
const UNREACHABLE = "The service didn't answer, or a file couldn't be opened. Try again.";
const STEPS = { reading: "Reading", searching: "Searching" };
let pages = {};

// Resolves to the response's last line. XMLHttpRequest, unlike fetch, reports an upload's progress.
function send(path, body, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", path);
    request.setRequestHeader("Authorization", `Bearer ${sessionStorage.token}`);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    const lastLine = () => {
      const text = request.responseText, end = text.lastIndexOf("\n");
      const line = end < 0 ? text : text.slice(text.lastIndexOf("\n", end - 1) + 1, end);
      try {
        return JSON.parse(line);
      } catch {
        return {};
      }
    };
    request.upload.onprogress = ({ loaded, total }) => onProgress("Sending", loaded, total);
    request.upload.onload = () => onProgress("Waiting for the service");
    request.onprogress = () => {
      const { step, done, total } = lastLine();
      if (step) onProgress(`${STEPS[step]}: ${done} of ${total} done`, done, total);
    };
    request.onload = () => {
      const last = lastLine();
      if (request.status === 401) signOut("Your token is no longer valid.");
      else if ("report" in last) resolve(last);
      else reject(new Error(last.detail ?? `The answer broke off (HTTP ${request.status}).`));
    };
    request.onerror = () => reject(new Error(UNREACHABLE));
    signal.onabort = () => request.abort();
    request.send(body);
  });
}

// A form, its progress and its outcome. `ask` returns a path and a body; `show` gets the answer.
class Page {
  constructor(name, ask, show) {
    this.root = byId(`${name}-page`);
    this.form = this.part("form");
    this.input = this.part("input[type=file]");
    // Both pages can hold a report, with the same ids in each.
    this.part(".shown-report").onclick = (event) => {
      const link = event.target.closest("a[href^='#']");
      if (!link) return;
      event.preventDefault();
      bringForward(this.part(link.hash));
    };
    this.form.onreset = () => this.clear();
    this.form.oninput = () => this.clear(); // a result must not stand under another text
    this.form.onsubmit = async (event) => {
      event.preventDefault();
      this.clear();
      this.running = new AbortController();
      try {
        requireWithinCaps([...this.input.files]);
        const request = ask();
        this.progress("Sending");
        const answer = await send(...request, this.running.signal, this.progress.bind(this));
        this.clear();
        this.part(".shown-report").innerHTML = answer.report ?? ""; // escaped by the server
        show(answer);
        this.part(".outcome").hidden = false;
        this.part(".status").textContent = "Done.";
        bringForward(this.part(".outcome"));
      } catch (error) {
        this.clear();
        this.part(".problem").textContent = error.message;
      }
    };
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  progress(words, done, total) {
    const bar = this.part("progress");
    bar.hidden = false;
    if (done) bar.value = done / total;
    else bar.removeAttribute("value");
    this.part(".status").textContent = words;
  }

  clear() {
    this.running?.abort();
    this.part("progress").hidden = this.part(".outcome").hidden = true;
    for (const name of [".status", ".problem", ".shown-report"]) this.part(name).replaceChildren();
    for (const link of this.root.querySelectorAll("a[download]")) URL.revokeObjectURL(link.href);
  }

  drop(transfer) {
    this.clear();
    if ([...transfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
      this.part(".problem").textContent = "Folders can't be sent. Drop their files, or a zip.";
    } else if (transfer.files.length > 1 && !this.input.multiple) {
      this.part(".problem").textContent = "Drop one file at a time.";
    } else {
      this.input.files = transfer.files;
      this.form.requestSubmit();
    }
  }
}

function bringForward(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

function requireWithinCaps(files) {
  const { uploadMib, mostFiles } = document.querySelector("[data-upload-mib]").dataset;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (files.length > mostFiles || size > uploadMib * 2 ** 20) {
    throw new Error(`Send at most ${mostFiles} files and ${uploadMib} MiB at once.`);
  }
}

function askForReport() {
  const text = byId("text").value, files = byId("files").files;
  const prompt = byId("prompt")?.value.trim() || undefined;
  if (!text.trim() && !files.length) throw new Error("Paste a text, or choose a file.");
  if (!files.length && !prompt) return ["v1/report", JSON.stringify({ text })];
  const form = new FormData();
  // A plain field would get other line ends, and so another hash.
  if (text.trim()) form.append("text", new Blob([text]));
  if (prompt) form.append("prompt", new Blob([prompt]));
  for (const file of files) form.append("file", file);
  return ["v1/report", form];
}

function offerDownloads(answer) {
  const url = (content) =>
    URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  byId("save-page").href = url(answer.signed_page);
  byId("save-json").href = url(answer.signed_json);
}

function showAuthenticity({ authentic, message }) {
  const lead = document.createElement("strong");
  lead.textContent = authentic ? "Authentic." : "Not authentic.";
  byId("authenticity").replaceChildren(lead, ` ${message}`);
  byId("authenticity").classList.toggle("authentic", authentic);
}

function currentPage() {
  return Object.values(pages).find((page) => !page.root.hidden);
}

function showPage(name) {
  for (const [one, page] of Object.entries(pages)) {
    page.root.hidden = one !== name;
    document.querySelector(`nav a[href="#${one}"]`).ariaCurrent = one === name ? "page" : null;
  }
  const heading = pages[name].part("h1");
  document.title = `${heading.textContent} · covert-logits`;
  heading.focus();
}

async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) return signOut("That isn't a valid token.");
  try {
    const response = await fetch("pages", { headers: { Authorization: `Bearer ${token}` } });
    if (!response.ok) {
      return signOut(response.status === 401 ? "That isn't a valid token." : UNREACHABLE);
    }
    byId("signed-in").innerHTML = await response.text();
  } catch {
    return signOut(UNREACHABLE);
  }
  sessionStorage.token = token;
  pages = {
    detect: new Page("detect", askForReport, offerDownloads),
    verify: new Page("verify", () => ["v1/verify", byId("signed-file").files[0]], showAuthenticity),
  };
  byId("sign-out").onclick = () => signOut("");
  byId("token").value = "";
  byId("sign-in").hidden = true;
  byId("signed-in").hidden = false;
  showPage(location.hash === "#verify" ? "verify" : "detect");
}

function signOut(reason) {
  for (const page of Object.values(pages)) page.clear();
  pages = {};
  sessionStorage.removeItem("token");
  byId("signed-in").replaceChildren();
  byId("signed-in").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in-problem").textContent = reason;
  byId("token").select();
  document.title = "Sign in · covert-logits";
}

byId("sign-in-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
};
addEventListener("hashchange", () => {
  const name = location.hash.slice(1) || "detect";
  if (Object.hasOwn(pages, name)) showPage(name);
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // or the browser would open the file
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") currentPage()?.drop(event.dataTransfer);
  });
}
if (sessionStorage.token) signIn(sessionStorage.token);
