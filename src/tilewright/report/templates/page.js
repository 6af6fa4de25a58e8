"use strict";

const collator = new Intl.Collator("en", { numeric: true });
const folded = (text) => text.toLowerCase().replaceAll("×", "x");

// Sorting, filtering and paging of one table. Only the rows on show are laid out, which keeps thousands quick.
function enliven(listing) {
  const table = listing.querySelector("table");
  const [filter, status, more] = ["input", "[role=status]", ".more"].map((query) => listing.querySelector(query));
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows].map((element) => ({
    element,
    // Measured figures are left out, or a search for a size would find times too.
    text: folded([element.dataset.words, ...[...element.querySelectorAll("td:not(.n)")].map((c) => c.textContent)].join(" ")),
  }));
  const page = Number(table.dataset.page);
  let limit = page;

  function show() {
    const words = folded(filter.value).split(/[\s,]+/);
    const found = rows.filter((row) => words.every((word) => row.text.includes(word)));
    const shown = document.createDocumentFragment();
    for (const { element } of found.slice(0, limit)) {
      element.hidden = false;
      shown.append(element);
    }
    const counts = [shown.childElementCount, found.length, rows.length].map((count) => count.toLocaleString("en"));
    table.tBodies[0].replaceChildren(shown);
    status.textContent =
      found.length === rows.length
        ? `Showing ${counts[0]} of ${counts[2]}`
        : `Showing ${counts[0]} of ${counts[1]} that match, among ${counts[2]}`;
    more.hidden = found.length <= limit;
  }

  function sort(heading) {
    const numeric = heading.classList.contains("n");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const row of rows) {
      const cell = row.element.cells[heading.cellIndex];
      row.key = cell.textContent === "" ? null : numeric ? Number(cell.dataset.v) : cell.textContent;
    }
    const compare = numeric ? (a, b) => a - b : collator.compare;
    // Empty cells come last in either direction.
    rows.sort(({ key: a }, { key: b }) => (a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b)));
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    show();
  }

  for (const heading of headings) heading.addEventListener("click", () => sort(heading));
  filter.addEventListener("input", show);
  more.addEventListener("click", () => {
    limit += 10 * page;
    show();
  });
  show();
}

document.querySelectorAll(".listing").forEach(enliven);

// A dot's title is slow to appear, and never does on a touch screen.
document.addEventListener("pointerover", ({ target }) => {
  if (target.matches("circle")) target.closest("figure").querySelector(".readout").textContent = target.textContent;
});
