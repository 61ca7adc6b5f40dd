// @ts-check
// Refreshes the page in place, shows local times, filters as you type and copies commands.
// Pages work without it.
"use strict";

const REFRESH_MS = 5000;
const FOLLOW_MS = 1000;
const TYPING_MS = 150;
const GIVE_UP_MS = 30000;
const root = document.documentElement;
let timer = 0;
/** Of the last refresh that was begun. An answer to an earlier one is dropped. */
let serial = 0;
let refreshed = new Date();

/** @param {string} selector @param {ParentNode} scope @returns {HTMLElement | null} */
const find = (selector, scope = document) => scope.querySelector(selector);
/** @param {string} selector @param {ParentNode} scope @returns {HTMLElement[]} */
const findAll = (selector, scope = document) => Array.from(scope.querySelectorAll(selector));

// Times

/** @returns {Intl.DateTimeFormat} */
function newClock() {
  return new Intl.DateTimeFormat("en-US", {
    year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit",
    hourCycle: "h23", timeZoneName: "short", timeZone: localStorage.zone === "UTC" ? "UTC" : undefined,
  });
}
let clock = newClock();

/** The forms are those that the server writes in UTC. @param {string | Date} time @param {string} form @returns {string} */
function written(time, form) {
  const parts = Object.fromEntries(clock.formatToParts(new Date(time)).map((part) => [part.type, part.value]));
  const { year, month, day, hour, minute, second, timeZoneName } = parts;
  if (form === "full") return `${year}-${month}-${day} ${hour}:${minute}:${second} ${timeZoneName}`;
  const name = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ")[Number(month) - 1];
  return form === "day" ? `${name} ${Number(day)}, ${hour}:${minute} ${timeZoneName}` : `${name} ${Number(day)} ${hour}:${minute}`;
}

/** @param {ParentNode} scope */
function localise(scope) {
  for (const time of findAll("time", scope)) {
    const stamp = time.getAttribute("datetime") ?? "";
    if (time.dataset.form) time.textContent = written(stamp, time.dataset.form);
    else time.title = written(stamp, "full");
  }
  for (const tick of findAll("[data-tick]", scope)) tick.textContent = written(tick.dataset.tick ?? "", "tick");
  for (const tip of findAll("[data-at]", scope)) {
    tip.textContent = (tip.textContent ?? "").replace(/[^,]*$/, ` ${written(tip.dataset.at ?? "", "full")}`);
  }
}

function showZone() {
  localise(document);
  find("#zone")?.replaceChildren(localStorage.zone === "UTC" ? "UTC" : "Local time");
}

// Patching

/** Whether the pointer, the focus or a selection is in it. @param {Element} element @returns {boolean} */
function isInUse(element) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.matches(":hover, :focus-within") || find(":popover-open", element) !== null;
}

/** @param {Element} pane @returns {boolean} */
const isAtEnd = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 4;

/** @param {Node} node @returns {string} */
const idOf = (node) => (node instanceof Element ? node.id : "");

/**
 * Makes `old` like `fresh`, and keeps every node that it can, with its focus, selection and scroll.
 * @param {Node} old @param {Node} fresh @param {boolean} maySort
 */
function patch(old, fresh, maySort) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    // Setting the text would drop a selection in it, also where it has only grown.
    const [was, now] = [old.nodeValue ?? "", fresh.nodeValue ?? ""];
    if (old instanceof Text && now.startsWith(was)) old.appendData(now.slice(was.length));
    else old.nodeValue = now;
    return;
  }
  const isPane = old.matches(".output");
  const follows = isPane && isAtEnd(old);
  // Only the end of a long output is kept. Its start is not taken from someone who is reading it.
  if (isPane && !follows && old.firstElementChild?.id !== fresh.firstElementChild?.id) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh, maySort);
  if (follows) old.scrollTop = old.scrollHeight;
}

/** @param {Element} old @param {Element} fresh @param {boolean} maySort */
function patchChildren(old, fresh, maySort) {
  const named = new Map([...old.children].filter(idOf).map((child) => [child.id, child]));
  const unnamed = [...old.childNodes].filter((child) => !idOf(child));
  let wanted = [...fresh.childNodes].map((child) => {
    const twin = idOf(child) ? named.get(idOf(child)) : unnamed.shift();
    if (twin?.nodeName !== child.nodeName) return child;
    patch(twin, child, maySort);
    return twin;
  });
  // Rows keep their order while the reader is among them. New ones wait at the end.
  if (!maySort && old.matches("[data-sorted]") && isInUse(old)) {
    const stays = new Set(wanted);
    wanted = [...new Set([...[...old.childNodes].filter((row) => stays.has(row)), ...wanted])];
  }
  const kept = new Set(wanted);
  for (const child of [...old.childNodes]) if (!kept.has(child)) child.remove();
  /** @type {Node | null} */
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/** Patches, and scrolls so that what the reader is at stays where it is. @param {Element} old @param {Element} fresh @param {boolean} maySort */
function update(old, fresh, maySort) {
  localise(fresh);
  const inSight = findAll("main > [id], tr[id], .lane[id]:not(.ticks)").filter((part) => {
    const { top, bottom } = part.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  const first = inSight.find((part) => part.getBoundingClientRect().top >= 0 && !part.closest("[data-sorted]"));
  const anchor = maySort ? undefined : inSight.findLast(isInUse) ?? (scrollY > 0 ? first : undefined);
  const [top, pane] = [anchor?.getBoundingClientRect().top ?? 0, find(".output")];
  patch(old, fresh, maySort);
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
  if (find(".output") !== pane) showEndOfOutput();
}

function showEndOfOutput() {
  const pane = find(".output");
  pane?.scrollTo(0, pane.scrollHeight);
}

// Refreshing

/**
 * Asks for the run whose output is shown, so that a later run does not take its place.
 * @param {string} path @returns {Promise<{status: number, page: Document | null}>} Status 0 is no answer.
 */
async function load(path) {
  const [query, run] = [new URLSearchParams(location.search), find("#output")?.dataset.run];
  if (run) query.set("run", run);
  try {
    // Not from location.href, since fetch refuses a URL with a login in it.
    const response = await fetch(`${location.origin}${path}?${query}`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
  } catch {
    return { status: 0, page: null };
  }
}

/** @param {number} status @param {Document | null} page @returns {string} */
function whyStale(status, page) {
  if (status === 0) return "The dashboard's server does not answer.";
  if (status === 401) return "Your password is no longer accepted. Reload to log in again.";
  return page && find("#down", page) ? "The backend is down." : `The server answers with status ${status}.`;
}

/** @param {number} delay @param {boolean} maySort */
function refreshIn(delay, maySort = false) {
  clearTimeout(timer);
  timer = setTimeout(() => (document.hidden ? refreshIn(FOLLOW_MS, maySort) : refresh(maySort)), delay);
}

/** @param {boolean} maySort */
async function refresh(maySort) {
  const ours = ++serial;
  const { status, page } = await load(location.pathname);
  const [main, banner] = [find("main"), find("#stale")];
  if (ours !== serial || !main || !banner) return;
  // What was last known is worth more than a page that says that nothing is.
  const fresh = page && (status !== 503 || find("#down")) ? find("main", page) : null;
  banner.hidden = fresh !== null;
  if (page && fresh) {
    document.title = page.title;
    // A running job's output is patched by `follow`, which may have something newer.
    const followed = find("#output[data-running]");
    if (followed) find("#output", fresh)?.replaceWith(followed.cloneNode(true));
    update(main, fresh, maySort);
    refreshed = new Date();
  } else {
    const text = `${whyStale(status, page)} This page is as it was at ${written(refreshed, "full")}.`;
    if (banner.textContent !== text) banner.textContent = text;
  }
  // Each further try would have the browser ask for the password again.
  if (status !== 401) refreshIn(REFRESH_MS);
}

async function follow() {
  const card = find("#output[data-running]");
  if (card && !document.hidden && find("#stale")?.hidden) {
    const { page } = await load(location.pathname.replace(/job$/, "output"));
    const fresh = page && find("#output", page);
    if (fresh) update(card, fresh, false);
    if (fresh && !card.matches("[data-running]")) refreshIn(0);
  }
  setTimeout(follow, FOLLOW_MS);
}

// Controls

/** Browsers keep the clipboard from pages without TLS, so there the command is selected. @param {HTMLElement} button */
async function copy(button) {
  try {
    await navigator.clipboard.writeText(button.dataset.copy ?? "");
    button.textContent = "Copied";
  } catch {
    const code = find("code", button.parentElement ?? button);
    if (code) getSelection()?.selectAllChildren(code);
    button.textContent = "Selected";
  }
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  } else if (target.id === "zone") {
    localStorage.zone = localStorage.zone === "UTC" ? "local" : "UTC";
    clock = newClock();
    showZone();
  } else if (target.dataset.copy) {
    copy(target);
  }
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.matches("[data-filters]"))) return;
  const query = new URLSearchParams(location.search);
  query.set("q", target.value);
  query.delete("skip");
  history.replaceState(null, "", `?${query}`);
  refreshIn(TYPING_MS, true);
});

// Such a box has done its work already, and submitting it would lose the page's other choices.
addEventListener("submit", (event) => {
  if (event.target instanceof Element && find("[data-filters]", event.target)) event.preventDefault();
});

addEventListener("DOMContentLoaded", () => {
  showZone();
  showEndOfOutput();
  if (find("main[data-still]")) return;
  refreshIn(REFRESH_MS);
  follow();
});

if (localStorage.theme) root.dataset.theme = localStorage.theme;
