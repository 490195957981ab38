// Every view is in the URL's fragment, as in #step?run=a&step=8, so a static site needs no server rules.

export function current() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view, params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function href(view, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  return `#${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

/** This view with other parameters, on its first page unless they name one. */
export function hrefWith(changes) {
  const { view, params } = current();
  return href(view || "curves", { ...params, page: null, ...changes });
}

export function change(changes) {
  location.hash = hrefWith(changes);
}
