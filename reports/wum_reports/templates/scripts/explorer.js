// The page explorer. Its data has one array per measure, indexed by page id.

const MAX_LISTED_PAGES = 200;
const MAX_FINDINGS = 5;

function startExplorer(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [search, picker, status, card, heading] = ["input", "select", "[role=status]", ".explored", "h3"].map(
    (selector) => root.querySelector(selector),
  );
  const findings = [...document.querySelectorAll("#finding-list .rule")];
  const pageUrls = data.page.map(getPageUrl);
  const firstPageByUrl = new Map(pageUrls.map((url, page) => [url, page]).reverse());
  const titleCounts = new Map();
  for (const title of data.title) titleCounts.set(title, (titleCounts.get(title) ?? 0) + 1);
  const getFullName = (page) => [data.title[page], data.page[page]].filter(Boolean).join(" · ");
  const sumCounts = (rows) => rows.reduce((total, row) => total + row.count, 0);
  let currentPage = 0;
  // The control that made the newest history entry. Its further keystrokes replace that entry.
  let historyOwner = null;

  // The fragment has the page's URL, which stays valid in a later report. Only shortened URLs need an id.
  function formatFragment(page) {
    const url = encodeURIComponent(pageUrls[page]).replace(/%(2F|3F|3D)/g, (escape) => decodeURIComponent(escape));
    return `#page=${url}${firstPageByUrl.get(pageUrls[page]) === page ? "" : `&id=${page}`}`;
  }

  // Returns the fragment's `url`, or null, and the id of its `page` if this report has it.
  function parseFragment(fragment) {
    const parameters = new URLSearchParams(fragment.slice(1));
    const [url, id] = [parameters.get("page") && getPageUrl(parameters.get("page")), parameters.get("id")];
    return { url, page: pageUrls[id] === url ? Number(id) : firstPageByUrl.get(url) };
  }

  // Wrap each path segment in <bdi>, so that right-to-left segments keep their order.
  function renderPageName(page, tag) {
    const segments = data.page[page].split(/(\/)/).map((segment) => element("bdi", {}, segment));
    const parts = data.title[page]
      ? [element("b", { dir: "auto" }, data.title[page]), element("small", {}, " ", ...segments)]
      : [element("b", {}, ...segments)];
    return element(tag, { className: "page" }, ...parts);
  }

  function renderPageLink(page) {
    const link = Object.assign(renderPageName(page, "a"), { href: formatFragment(page) });
    if (data.title[page] && titleCounts.get(data.title[page]) === 1) {
      Object.assign(link, { className: "page brief", title: data.page[page] });
    }
    link.dataset.page = page;
    return link;
  }

  function getNeighbourRows(direction, page) {
    const rows = (data[`${direction}_other_id`][page] ?? []).map((other, index) => ({
      label: renderPageLink(other),
      count: data[`${direction}_clicks`][page][index],
    }));
    const otherCount = data[`${direction}_total`][page] - sumCounts(rows);
    return [...rows, { label: "Other pages", count: otherCount, className: "faint" }];
  }

  function getEntryRows(page) {
    const rows = (data.source_host[page] ?? []).map((host, index) => ({
      label: host ? `Entered from ${host}` : "Entered with no referrer",
      count: data.source_sessions[page][index],
    }));
    const label = rows.length ? "Entered from elsewhere" : "Entered the site here";
    rows.push({ label, count: data.entries[page] - sumCounts(rows) });
    return rows.map((row) => ({ ...row, className: "faint" }));
  }

  function renderCounts(selector, rows, noun) {
    const maxCount = Math.max(...rows.map((row) => row.count));
    const items = rows.filter((row) => row.count > 0).map(({ label, count, className = "" }) => {
      const item = element("li", { className }, element("span", {}, label));
      item.append(element("span", {}, formatNumber(count)));
      item.style.setProperty("--share", `${(100 * count) / maxCount}%`);
      return item;
    });
    const list = root.querySelector(selector);
    list.replaceChildren(...items);
    list.parentNode.querySelector("h4 span").textContent = formatCount(sumCounts(rows), noun);
  }

  function renderStats(page) {
    const [views, visitors, entries] = [data.views, data.visitors, data.entries].map((column) =>
      column[page] === null ? "–" : formatNumber(column[page]),
    );
    const stats = [views, visitors, entries, data.exit_share?.[page]];
    root.querySelectorAll("dd").forEach((cell, index) => (cell.textContent = stats[index]));
    const exitText = data.exits && `${formatNumber(data.exits[page])} of ${formatCount(data.views[page], "view")}`;
    root.querySelector("#exit-count")?.replaceChildren(exitText);
  }

  function renderPrediction(page) {
    const parts = (data.next_shares[page] ?? []).flatMap((share, index) => [
      ", ",
      renderPageLink(data.to_other_id[page][index]),
      element("strong", {}, ` ${share}`),
    ]);
    const line = root.querySelector("#likely-next");
    line.replaceChildren("Likely next click: ", ...(parts.length ? parts.slice(1) : ["too few visits to tell"]), ".");
    line.hidden = !data.to_other_id[page]?.length || data.visitors[page] === null;
  }

  function renderFindings(page) {
    const pageFindings = findings.filter((rule) => rule.querySelector(`[data-page="${page}"]`));
    const items = pageFindings.slice(0, MAX_FINDINGS).map((rule) => element("li", {}, rule.cloneNode(true)));
    if (pageFindings.length > items.length) {
      items.push(element("li", { className: "quiet" }, `And ${pageFindings.length - items.length} more under Findings.`));
    }
    root.querySelector("#page-findings ul").replaceChildren(...items);
    root.querySelector("#page-findings").hidden = !pageFindings.length;
  }

  function showPage(page) {
    currentPage = picker.value = page;
    root.querySelector("#missing-page").hidden = true;
    heading.replaceChildren(renderPageName(page, "span"));
    if (data.noise[page]) heading.append(" ", element("span", { className: "tag" }, "Noise"));
    const arrivals = [...getEntryRows(page), ...getNeighbourRows("from", page)];
    arrivals.push({ label: "Step not known", count: data.views[page] - sumCounts(arrivals), className: "faint" });
    renderCounts("#came-from", arrivals, "view");
    renderCounts("#went-to", getNeighbourRows("to", page), "click");
    renderStats(page);
    if (data.next_shares) renderPrediction(page);
    renderFindings(page);
  }

  // Lists the pages that match the search box, and returns the best one.
  function filterPages() {
    const computeScore = compileQuery(search.value);
    const scores = data.page.map((name, page) => computeScore(getFullName(page), [name]));
    const matches = [...scores.keys()].filter((page) => scores[page]).sort((a, b) => scores[b] - scores[a]);
    picker.replaceChildren(...matches.slice(0, MAX_LISTED_PAGES).map((page) => new Option(getFullName(page), page)));
    picker.value = currentPage;
    const truncationNote = `The first ${MAX_LISTED_PAGES} of ${formatNumber(matches.length)}. Type to narrow.`;
    const matchNote = matches.length > MAX_LISTED_PAGES ? truncationNote : "";
    status.textContent = matches.length ? matchNote : status.dataset.noMatch;
    return matches[0];
  }

  function selectPage(page, control) {
    showPage(page);
    const fragment = formatFragment(page);
    if (fragment === location.hash) return;
    history[historyOwner === control ? "replaceState" : "pushState"](null, "", fragment);
    historyOwner = control;
  }

  // A history entry whose fragment names a section holds the page in its state.
  function restorePage() {
    historyOwner = null;
    const { url, page } = parseFragment(location.hash);
    showPage(page ?? parseFragment(history.state ?? "").page ?? currentPage);
    if (!url) return history.replaceState(formatFragment(currentPage), "");
    if (!picker.value) {
      search.value = "";
      filterPages();
    }
    const notice = root.querySelector("#missing-page");
    notice.querySelector("bdi").textContent = url;
    notice.hidden = page !== undefined;
    card.scrollIntoView();
    heading.focus({ preventScroll: true });
  }

  // Without this script, these links open the section.
  for (const link of document.querySelectorAll("a[data-page]")) link.href = formatFragment(Number(link.dataset.page));
  // A link to the current fragment fires no hashchange.
  document.addEventListener("click", (event) => {
    const isModified = event.ctrlKey || event.metaKey || event.shiftKey;
    if (!isModified && event.target.closest("a[data-page]")?.hash === location.hash) restorePage();
  });
  addEventListener("hashchange", restorePage);
  picker.onchange = () => selectPage(Number(picker.value), picker);
  search.oninput = () => {
    const bestPage = filterPages();
    if (search.value.trim() && bestPage !== undefined) selectPage(bestPage, search);
    if (!search.value) historyOwner = null;
  };
  search.onkeydown = (event) => {
    const target = { ArrowDown: picker, Enter: heading }[event.key];
    if (!target || event.isComposing) return;
    event.preventDefault();
    target.focus();
  };
  picker.onpointerdown = picker.onblur = search.onblur = () => (historyOwner = null);

  root.hidden = false;
  filterPages();
  restorePage();
}

document.querySelectorAll("#explorer").forEach(startExplorer);
