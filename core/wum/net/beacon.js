// Requests one URL for each page shown. docs/beacon.md specifies the protocol.
// beacon.py removes comments and white space, so no string here may contain either.
// The result must stay under 1,000 bytes.
(function start() {
  if (document.prerendering) return document.addEventListener("prerenderingchange", start);
  // Turbo and htmx run the scripts in a page's body again after each navigation.
  if (self.wum) return;
  self.wum = 1;

  let url;
  const { origin } = location,
    getUrl = () => location.pathname + location.search,
    send = (isView, from = document.referrer) =>
      fetch(origin + "BEACON_PREFIX" + (isView ? "view" : "back") + (url = getUrl()), {
        // fetch would replace a cross-origin referrer by the current page.
        referrer: from.startsWith(origin + "/") ? from : "",
        referrerPolicy: "same-origin",
        cache: "no-store",
        keepalive: true,
      }).catch(() => {}),
    // One route change may cause several calls. Only the first finds a new URL.
    route = cause => {
      if (/replace/.test(cause) && url.split("?")[0] == location.pathname) url = getUrl();
      if (url != getUrl()) send(/push/.test(cause), origin + url);
    };

  send(!/back|reload/.test(performance.getEntriesByType("navigation")[0]?.type));
  addEventListener("pageshow", e => e.persisted && send());
  addEventListener("popstate", route);
  for (const name of ["pushState", "replaceState"]) {
    const method = history[name];
    history[name] = (...args) => {
      method.apply(history, args);
      route(name);
    };
  }
  self.navigation?.addEventListener?.("currententrychange", e => route(e.navigationType));
})();
