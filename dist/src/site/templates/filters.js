// The table's filters. They live in the page's address, and cover all of the table's pages.
"use strict";

const filters = document.getElementById("filters");
const artifacts = document.getElementById("artifacts");
const ownSections = [...artifacts.children];
const pages = document.getElementById("pages");
const matches = document.getElementById("matches");
let allSections;

// The filters that the address names. Only the address decides what is shown.
function wanted() {
  const named = [...new URLSearchParams(location.search)];
  return new URLSearchParams(named.filter(([axis, value]) => value && filters.elements.namedItem(axis)));
}

// A shared link may name a value that the table does not have, or no longer has.
function showInForm(query) {
  filters.querySelectorAll("option.absent").forEach((option) => option.remove());
  for (const select of filters.elements) {
    const value = query.get(select.name) ?? "";
    if (![...select.options].some((option) => option.value === value)) {
      select.add(Object.assign(new Option(`${value} (not in this table)`, value), { className: "absent" }));
    }
    select.value = value;
    // "all" and one value make no choice.
    select.parentNode.hidden = select.length < 3 && !value;
  }
}

async function sectionsOf(link) {
  if (link.hasAttribute("aria-current")) return ownSections;
  const reply = await fetch(link.href);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  prepareCommands(page);
  return [...page.querySelectorAll("section")];
}

async function loadAllSections() {
  try {
    return (await Promise.all([...pages.children].map(sectionsOf))).flat();
  } catch {
    document.getElementById("partial").hidden = false;
    return ownSections;
  }
}

// Hides what does not match, with the lines and columns that are then empty. Returns how many cells match.
function narrow(section, query) {
  // A line's `driver` lists every driver that it fits.
  const allows = (axis, values) => !query.has(axis) || values.split(" ").includes(query.get(axis));
  if (!allows("artifact", section.dataset.artifact)) return 0;
  let count = 0;
  const systems = new Set();
  for (const line of section.querySelectorAll("tbody tr")) {
    const fits = ["julia", "cuda", "driver"].every((axis) => allows(axis, line.dataset[axis]));
    line.hidden = true;
    for (const square of line.querySelectorAll("[data-status]")) {
      const isMatch = fits && allows("os", square.dataset.os) && allows("status", square.dataset.status);
      square.classList.toggle("unmatched", !isMatch);
      if (!isMatch) continue;
      count += 1;
      line.hidden = false;
      systems.add(square.dataset.os);
      const link = square.querySelector("a");
      link.setAttribute("href", link.getAttribute("href").split("?")[0] + location.search);
    }
  }
  for (const square of section.querySelectorAll("[data-os]")) {
    square.hidden = !systems.has(square.dataset.os);
  }
  showOffers(section, systems);
  return count;
}

// Keeps the commands of the platforms that are in view, and the figures of the first of those.
function showOffers(section, systems) {
  const isInView = (offer) => offer.dataset.systems.split(" ").some((os) => systems.has(os));
  for (const offer of section.querySelectorAll(".offer")) offer.hidden = !isInView(offer);
  const figures = [...section.querySelectorAll(".offer-figures")];
  for (const offer of figures) offer.hidden = offer !== figures.find(isInView);
}

async function applyFilters() {
  showInForm(wanted());
  const spansPages = () => pages && String(wanted()) !== "";
  const all = spansPages() ? await (allSections ??= loadAllSections()) : ownSections;
  // The choice may have changed while the pages were loading.
  const query = wanted();
  const sections = spansPages() ? all : ownSections;
  const counts = sections.map((section) => narrow(section, query));
  artifacts.replaceChildren(...sections.filter((_, place) => counts[place] > 0));
  const count = counts.reduce((sum, more) => sum + more, 0);
  const words = count === 0 ? "No cell matches these filters." : `Matching cells: ${count} of ${matches.dataset.cells}.`;
  matches.firstChild.textContent = words;
  matches.hidden = String(query) === "";
  if (pages) pages.hidden = spansPages() && sections !== ownSections;
}

function goTo(query) {
  const address = new URL(location);
  address.search = query;
  history.replaceState(null, "", address);
  applyFilters();
}

filters.hidden = false;
filters.addEventListener("change", () => {
  goTo(new URLSearchParams([...new FormData(filters)].filter(([, value]) => value)));
});
document.getElementById("clear").addEventListener("click", () => goTo(""));
addEventListener("pageshow", applyFilters);
// A link within the page makes an entry in the history, and Back then loads nothing.
addEventListener("popstate", applyFilters);
