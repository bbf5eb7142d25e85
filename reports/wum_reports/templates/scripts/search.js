// The query syntax of every search box: words in any order, or a pasted URL.

// Ignores case, accents and percent-encoding.
function normalizeText(text) {
  const decodeEscapes = (escapes) => new URLSearchParams(`=${escapes}`).get("");
  return text.replace(/(%[\da-f]{2})+/gi, decodeEscapes).normalize("NFKD").replace(/\p{Mn}/gu, "").toLowerCase();
}

// Removes the note from a page name such as "/ (home)".
function getPageUrl(pageName) {
  return pageName.replace(/ \((home|\S*xn--\S*)\)$/, "");
}

// Returns null unless `text` is a path or a URL. The same result stands for /a, /a/ and /a/index.html.
function parseUrl(text) {
  const absoluteUrl = text.replace(/^(?=\/)/, "http://relative").replace(/^(?=[^/?:]+\.[^/?]+\/)/, "http://");
  if (!/^https?:/i.test(absoluteUrl) || !URL.canParse(absoluteUrl)) return null;
  const url = new URL(absoluteUrl);
  return {
    host: text.startsWith("/") ? null : url.hostname.replace(/^www\./, ""),
    path: normalizeText(url.pathname).replace(/\/(index\.\w+)?$/, ""),
    parameters: [...url.searchParams].map((pair) => normalizeText(pair.join("="))),
  };
}

// Returns 0 unless `url` opens the page, and else a score that rises with the parts in its name.
// A page's name may lack the host, and the parameters that do not select content.
function scoreUrlMatch(url, pageName) {
  const page = url && parseUrl(getPageUrl(pageName));
  if (!page || page.path !== url.path || (page.host && page.host !== url.host)) return 0;
  if (!page.parameters.every((parameter) => url.parameters.includes(parameter))) return 0;
  return 1 + page.parameters.length + Boolean(page.host);
}

// Returns a function that scores a `text` and the `pageNames` in it. A score of 0 is no match.
function compileQuery(query) {
  const terms = query.split(/\s+/).filter(Boolean).map((word) => ({ word: normalizeText(word), url: parseUrl(word) }));
  return (text, pageNames) => {
    const normalizedText = terms.length ? normalizeText(text) : "";
    const scores = terms.map(({ word, url }) =>
      Math.max(normalizedText.includes(word), ...pageNames.map((name) => 2 * scoreUrlMatch(url, name))),
    );
    return scores.reduce((product, score) => product * score, 1);
  };
}
