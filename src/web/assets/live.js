// Refreshes the page in place, filters as you type, and remembers the theme. Pages work without it.
"use strict";

const REFRESH_MS = 5000;
const TYPING_MS = 150;
const TIME_TO_COPY_MS = 30000;
const GIVE_UP_MS = 30000;
const root = document.documentElement;
let timer, latest, refreshed = Date.now();

function refreshIn(delay) {
  clearTimeout(timer);
  // Nobody sees a hidden page, and a refresh would drop text that is about to be copied.
  const isBusy = () => document.hidden || (!getSelection().isCollapsed && Date.now() - refreshed < TIME_TO_COPY_MS);
  timer = setTimeout(() => (isBusy() ? refreshIn(1000) : refresh()), delay);
}

async function refresh() {
  const request = (latest = Symbol());
  // Not location.href, since fetch refuses a URL with a login in it.
  const page = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(GIVE_UP_MS) })
    .then((response) => response.text())
    .then((text) => new DOMParser().parseFromString(text, "text/html"), () => null);
  if (request !== latest) return;
  const fresh = page?.querySelector("main");
  document.getElementById("stale").hidden = Boolean(fresh);
  if (fresh) {
    document.title = page.title;
    replace(document.querySelector("main"), fresh);
  }
  refreshed = Date.now();
  refreshIn(REFRESH_MS);
}

function replace(old, fresh) {
  const panes = (main) => [...main.querySelectorAll(".output, .scroll")];
  const offsets = panes(old).map((pane) => [pane.scrollLeft, pane.scrollTop]);
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  old.replaceWith(fresh);
  panes(fresh).forEach((pane, index) => pane.scrollTo(...(offsets[index] ?? [0, 0])));
  if (focused) fresh.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  });
  document.getElementById("filter").addEventListener("input", (event) => {
    if (!location.pathname.endsWith("/")) return;
    const query = new URLSearchParams(location.search);
    query.set("q", event.target.value);
    history.replaceState(null, "", `?${query}`);
    refreshIn(TYPING_MS);
  });
  refreshIn(REFRESH_MS);
});

if (localStorage.theme) root.dataset.theme = localStorage.theme;
