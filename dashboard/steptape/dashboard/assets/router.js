// The address bar is the only state of a view. Addresses are relative to `root`, which holds any path prefix.
import { signal } from "./signal.js";

export const root = JSON.parse(document.getElementById("_dash-config").textContent).requests_pathname_prefix;
export const address = signal(new URL(location.href));

// The browser answers a change to these by itself.
const LOCAL_PARAMETERS = ["step", "view"];
let requested, pendingWrite, scrollTarget;

/** What the server needs to draw the page. */
export function pageRequest() {
  const url = address.get();
  const parameters = Object.fromEntries(url.searchParams);
  LOCAL_PARAMETERS.forEach((name) => delete parameters[name]);
  const path = url.pathname.slice(root.length);
  return { path, parameters, base_url: new URL("..", url.origin + root).href, utc_offset_s: -60 * new Date().getTimezoneOffset() };
}

export function firstRequest() {
  requested = JSON.stringify(pageRequest());
  return pageRequest();
}

/** Ask for the page again, even though its address is the same. */
export function reload() {
  dash_clientside.set_props("address", { data: { ...pageRequest(), asked_at: Date.now() } });
}

function show(url, scrollTo) {
  const samePage = url.pathname === address.get().pathname;
  address.set(url);
  if (requested === JSON.stringify(pageRequest())) return;
  requested = JSON.stringify(pageRequest());
  scrollTarget = scrollTo ?? (samePage ? undefined : 0);
  document.body.classList.add("loading");
  reload();
}

export function pageShown({ title }) {
  document.title = `${title} · Steptape`;
  document.body.classList.remove("loading");
  const top = scrollTarget;
  scrollTarget = undefined;
  if (top !== undefined) requestAnimationFrame(() => scrollTo({ top }));
}

export function go(target, { replace = false } = {}) {
  const url = target instanceof URL ? target : new URL(root + target, location.origin);
  clearTimeout(pendingWrite);
  if (replace || url.href === address.get().href) {
    // Browsers ration history writes, and scrubbing would use them up.
    pendingWrite = setTimeout(() => history.replaceState(history.state, "", url), 100);
  } else {
    history.replaceState({ scrollY }, "", address.get());
    history.pushState(null, "", url);
  }
  show(url);
}

/** The present address with some parameters changed. An empty value removes one. */
export function changed(changes) {
  const url = new URL(address.get());
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

history.scrollRestoration = "manual";
addEventListener("popstate", (event) => {
  clearTimeout(pendingWrite);
  show(new URL(location.href), event.state?.scrollY);
});
