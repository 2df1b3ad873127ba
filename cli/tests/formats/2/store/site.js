const EXPIRES = new Date("2036-12-30T13:26:26Z");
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
    link.href = `${siteAddress}log.html#${link.dataset.log}`;
  }
}

async function showLog(place) {
  const [key] = location.hash.match(/logs\/[0-9a-f]{64}\.txt$/) ?? [];
  const reply = key && await fetch(siteAddress + key).catch(() => null);
  place.textContent = reply?.ok ? await reply.text() : "This log is not in the store.";
}

warnIfExpired();
prepareCommands(document);
leadLogsToViewer();
// The table's filters come along to a cell's page, and go back with this link.
document.querySelectorAll("#back").forEach((link) => (link.search = location.search));
document.querySelectorAll("#whole-log").forEach(showLog);
