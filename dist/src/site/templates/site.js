// What every page does. The pages read well without it. EXPIRES, above, is the signed index's expiry.

const siteAddress = new URL(".", document.currentScript.src).href;

function warnIfExpired() {
  const warning = document.getElementById("expired");
  warning.querySelector("time").textContent = EXPIRES.toISOString().slice(0, 10);
  warning.hidden = Date.now() < EXPIRES;
}

// The address stands between single quotes in a shell.
function prepareCommands(scope) {
  for (const place of scope.querySelectorAll(".own-address")) {
    place.textContent = siteAddress.slice(0, -1).replaceAll("'", "%27");
  }
  if (!isSecureContext && scope.querySelector(".own-address")) {
    for (const line of scope.querySelectorAll(".installer")) line.remove();
    for (const note of scope.querySelectorAll(".unprotected")) note.hidden = false;
  }
  for (const block of navigator.clipboard ? scope.querySelectorAll(".command pre") : []) {
    const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
    button.addEventListener("click", async () => {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    });
    block.before(button);
  }
}

// Many hosts name no charset for a text file, and a browser then guesses. `fetch` always reads UTF-8.
function leadLogsToViewer() {
  for (const link of location.protocol === "file:" ? [] : document.querySelectorAll("a[data-log]")) {
    const { log, ...context } = link.dataset;
    const query = new URLSearchParams({ cell: link.closest("main").dataset.cell, ...context });
    link.href = `${siteAddress}log.html${location.search}#${query}&${log}`;
  }
}

// Anyone can write a link to this page, so the cell's name comes from the cell's own page.
async function showContext(address) {
  const [back, about] = ["back", "log-of"].map((id) => document.getElementById(id));
  const query = new URLSearchParams(address.slice(1));
  const job = ["build", "check"].includes(query.get("job")) ? `The ${query.get("job")}` : "The run";
  const time = /^[\d\- :]+$/.test(query.get("time")) ? `, at ${query.get("time")} UTC` : "";
  about.textContent = "";
  if (!/^[\w.~-]+$/.test(query.get("cell") ?? "")) return;

  const page = `${siteAddress}cells/${query.get("cell")}.html`;
  const html = await fetch(page).then((reply) => (reply.ok ? reply.text() : "")).catch(() => "");
  const name = new DOMParser().parseFromString(html, "text/html").querySelector("h1")?.textContent;
  if (address !== location.hash) return;
  back.href = page + location.search;
  back.textContent = `← ${name ?? "The cell"}`;
  if (!name) return;
  about.textContent = `${job} of ${name}${time}`;
  document.title = `Log: ${name}`;
}

async function readLog(address) {
  const [key] = address.match(/logs\/[0-9a-f]{64}\.txt$/) ?? [];
  if (!key) return { fault: "This address names no log." };
  try {
    const reply = await fetch(siteAddress + key);
    if (reply.ok) return { text: await reply.text() };
    if (reply.status === 404) return { fault: "This log is not in the store. Its publisher may have removed it." };
    return { fault: `The server answered ${reply.status} when it was asked for this log.` };
  } catch {
    return { fault: "The log could not be loaded, since the server cannot be reached." };
  }
}

async function showLog() {
  const [place, alert] = ["whole-log", "log-fault"].map((id) => document.getElementById(id));
  const address = location.hash;
  alert.hidden = true;
  place.hidden = false;
  place.textContent = "Loading…";
  showContext(address);
  const { text, fault } = await readLog(address);
  if (address !== location.hash) return;
  place.textContent = text ?? "";
  place.hidden = Boolean(fault);
  alert.firstChild.textContent = fault ?? "";
  alert.hidden = !fault;
}

warnIfExpired();
prepareCommands(document);
leadLogsToViewer();
// The table's filters come along to a cell's page, and go back with this link.
document.querySelectorAll("#back").forEach((link) => (link.search = location.search));
if (document.getElementById("whole-log")) {
  addEventListener("hashchange", showLog);
  document.querySelector("#log-fault button").addEventListener("click", showLog);
  showLog();
}
