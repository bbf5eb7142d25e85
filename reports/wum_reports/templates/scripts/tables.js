// Sorting, searching and pagination for every table. Without JavaScript, all rows are visible.

const INITIAL_ROW_COUNT = matchMedia("(max-width: 50rem)").matches ? 5 : 10;
const ROW_COUNT_INCREMENT = 40;

// Also called by explorer.js, including users' copies of it.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// Searches only a finding's rule, because its evidence contains other page names.
function matchesRow(computeScore, row) {
  const parts = row.querySelector(".rule") ? [row.querySelector(".rule")] : [...row.cells];
  const pages = parts.flatMap((part) => [...part.querySelectorAll(".page")]);
  const pageNames = pages.map((page) => (page.querySelector("small") ?? page).textContent.trim());
  return computeScore(parts.map((part) => part.textContent).join(" "), pageNames) > 0;
}

function compareCells(a, b) {
  if (!("value" in a.dataset)) return a.textContent.localeCompare(b.textContent);
  const [x, y] = [a, b].map((cell) => (cell.dataset.value ? Number(cell.dataset.value) : -Infinity));
  return (x > y) - (x < y);
}

function enhanceTable(container) {
  const table = container.querySelector("table");
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const originalRows = [...body.rows];
  const status = element("span", { role: "status" });
  const moreButton = element("button", { className: "button" }, "Show more");
  const search = element("input", { type: "search", placeholder: `Search ${container.dataset.noun}` });
  const initialRowCount = container.closest("[data-whole]") ? Infinity : INITIAL_ROW_COUNT;
  const omittedCount = Number(container.dataset.omitted ?? 0);
  let rowLimit = initialRowCount;

  function formatStatus(matchCount) {
    const shown = `Showing ${formatNumber(Math.min(matchCount, rowLimit))} of ${formatNumber(matchCount)}`;
    if (!search.value.trim()) return shown;
    if (!omittedCount) return matchCount ? `${shown} that match` : "Nothing matches";
    const result = matchCount ? `${shown} that match` : "No match";
    const scope = `among the ${originalRows.length} ${container.dataset.noun} in this report`;
    return `${result} ${scope}. The search does not cover the other ${formatNumber(omittedCount)}.`;
  }

  // Returns the rows that match. The class `collapsed` hides the others on screen, but not in print.
  function updateRows() {
    const computeScore = compileQuery(search.value);
    const matches = [...body.rows].filter((row) => matchesRow(computeScore, row));
    const visibleRows = new Set(matches.slice(0, rowLimit));
    for (const row of body.rows) row.classList.toggle("collapsed", !visibleRows.has(row));
    moreButton.hidden = matches.length <= rowLimit;
    status.textContent = formatStatus(matches.length);
    return matches;
  }

  function sortBy(heading, column) {
    const currentOrder = heading.ariaSort;
    const descending = currentOrder ? currentOrder === "ascending" : heading.matches(".n");
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const compareRows = (a, b) => compareCells(a.cells[column], b.cells[column]) * (descending ? -1 : 1);
    body.append(...[...originalRows].sort(compareRows));
    updateRows();
  }

  container.classList.add("ready");
  if (originalRows.length > 1) {
    headings.forEach((heading, column) => {
      const onclick = () => sortBy(heading, column);
      heading.replaceChildren(element("button", { onclick }, heading.textContent));
    });
  }
  if (originalRows.length <= initialRowCount) return;

  search.ariaLabel = search.placeholder;
  search.oninput = () => {
    rowLimit = initialRowCount;
    updateRows();
  };
  moreButton.onclick = () => {
    rowLimit += ROW_COUNT_INCREMENT;
    // The button moves out of view or disappears, so the focus moves to the row that took its position.
    const firstNewRow = updateRows()[rowLimit - ROW_COUNT_INCREMENT];
    firstNewRow.tabIndex = -1;
    firstNewRow.focus();
  };
  if ("search" in container.dataset) table.before(search);
  table.after(element("div", { className: "paging" }, status, moreButton));
  updateRows();
}

document.querySelectorAll(".table").forEach(enhanceTable);
