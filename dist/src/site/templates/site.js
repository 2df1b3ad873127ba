// Filters and copy buttons. Every page is complete without them.
"use strict";

const filters = document.getElementById("filters");

function applyFilters() {
  const wanted = new FormData(filters);
  const allows = (axis, value) => !wanted.get(axis) || wanted.get(axis) === value;
  for (const square of document.querySelectorAll("[data-os]")) {
    square.hidden = !allows("os", square.dataset.os);
    square.classList.toggle("faded", !allows("status", square.querySelector(".status")?.classList[1]));
  }
  for (const line of document.querySelectorAll(".matrix tbody tr")) {
    line.hidden = !["julia", "cuda", "driver"].every((axis) => allows(axis, line.dataset[axis]))
      || !line.querySelector("td:not([hidden], .faded) .status");
  }
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector("tbody tr:not([hidden])");
  }
  document.getElementById("nothing").hidden = Boolean(document.querySelector("section:not([hidden])"));
}

if (filters?.elements.length) {
  filters.hidden = false;
  filters.addEventListener("change", applyFilters);
  addEventListener("pageshow", applyFilters);
}

for (const block of navigator.clipboard ? document.querySelectorAll("pre.command") : []) {
  const command = block.textContent;
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", () => navigator.clipboard.writeText(command).then(() => (button.textContent = "Copied")));
  block.prepend(button);
}
