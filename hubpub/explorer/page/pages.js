// Show a long list a page at a time.

import { el, linkButton } from "./dom.js";
import { hrefWith } from "./route.js";

const PER_PAGE = 20;

/** The items of the page that the URL names, and the links to the pages beside it. */
export function paged(items, params) {
  const pages = Math.ceil(items.length / PER_PAGE);
  const page = Math.max(1, Math.min(Number.parseInt(params.page, 10) || 1, pages));
  const links = el(
    "nav.pages",
    { "aria-label": "Pages" },
    linkButton("Previous page", page > 1 && hrefWith({ page: page - 1 })),
    el("span", `${page} of ${pages}`),
    linkButton("Next page", page < pages && hrefWith({ page: page + 1 })),
  );
  return [items.slice((page - 1) * PER_PAGE, page * PER_PAGE), pages > 1 && links];
}
