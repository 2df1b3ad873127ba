// The table's filters. They live in the page's address, and cover all of the table's pages.
"use strict";

const filters = document.getElementById("filters");
const artifacts = document.getElementById("artifacts");
const ownSections = [...artifacts.children];
const pages = document.getElementById("pages");
let allSections;

function wanted() {
  return new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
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

// Hides what does not match, with the lines and columns that are then empty. Says whether anything is left.
function narrow(section, query) {
  // A line's `driver` lists every driver that it fits.
  const allows = (axis, values) => !query.has(axis) || values.split(" ").includes(query.get(axis));
  if (!allows("artifact", section.dataset.artifact)) return false;
  const systems = new Set();
  for (const line of section.querySelectorAll("tbody tr")) {
    const fits = ["julia", "cuda", "driver"].every((axis) => allows(axis, line.dataset[axis]));
    line.hidden = true;
    for (const square of line.querySelectorAll("[data-status]")) {
      const matches = fits && allows("os", square.dataset.os) && allows("status", square.dataset.status);
      square.classList.toggle("unmatched", !matches);
      if (!matches) continue;
      line.hidden = false;
      systems.add(square.dataset.os);
      const link = square.querySelector("a");
      link.setAttribute("href", link.getAttribute("href").split("?")[0] + location.search);
    }
  }
  for (const square of section.querySelectorAll("[data-os]")) {
    square.hidden = !systems.has(square.dataset.os);
  }
  return systems.size > 0;
}

async function applyFilters() {
  const spansPages = () => pages && String(wanted()) !== "";
  const all = spansPages() ? await (allSections ??= loadAllSections()) : ownSections;
  // The choice may have changed while the pages were loading.
  const query = wanted();
  const sections = spansPages() ? all : ownSections;
  artifacts.replaceChildren(...sections.filter((section) => narrow(section, query)));
  document.getElementById("nothing").hidden = artifacts.children.length > 0;
  if (pages) pages.hidden = spansPages() && sections !== ownSections;
}

if (filters.elements.length) {
  filters.hidden = false;
  filters.addEventListener("change", () => {
    const address = new URL(location);
    address.search = wanted();
    history.replaceState(null, "", address);
    applyFilters();
  });
  addEventListener("pageshow", () => {
    const query = new URLSearchParams(location.search);
    for (const select of filters.elements) {
      select.value = query.get(select.name) ?? "";
      select.selectedIndex = Math.max(select.selectedIndex, 0);
    }
    applyFilters();
  });
}
