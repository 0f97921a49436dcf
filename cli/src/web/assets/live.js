// Keeps a page up to date by fetching it again and merging the differences, so that the reader's
// place, focus and typing stay as they are. Every page also works without this.

const INTERVAL = 3000;
const HURRIED = 300;
const TYPING = 200;
const PATIENCE = 30000;

const byId = (id) => document.getElementById(id);
let timer;
let request;
let isPaused = false;

function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  mergeChildren(old, [...fresh.childNodes]);
}

// A child with an id is found again wherever it has moved; the others are matched in their order.
function mergeChildren(parent, children) {
  const ids = new Set(children.map((child) => child.id));
  const known = new Map();
  for (const child of [...parent.children].filter((child) => child.id)) {
    if (ids.has(child.id)) known.set(child.id, child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const fresh of children) {
    while (fresh.id && next && !next.id) next = dropped(next);
    const old = fresh.id ? known.get(fresh.id) : next?.id ? null : next;
    if (old?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old, next);
    merge(old, fresh);
  }
  while (next) next = dropped(next);
}

function dropped(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;
  document.title = page.title;
  merge(document.body, page.body);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

function sayLost(why) {
  if (byId("lost").textContent !== why) byId("lost").textContent = why;
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const own = (request = new AbortController());
  const limit = setTimeout(() => own.abort(), PATIENCE);
  let cost = 0;
  try {
    const text = await (await fetch(location.href, { signal: own.signal })).text();
    const began = performance.now();
    if (text.includes('<main id="main">')) {
      show(text);
      sayLost("");
    } else {
      sayLost("The dashboard has been started anew. Reload this page, and give its new token.");
    }
    cost = performance.now() - began;
  } catch {
    if (own !== request) return;
    sayLost("This page is no longer updated: torsion web has ended, or cannot be reached.");
  } finally {
    clearTimeout(limit);
  }
  plan(cost);
}

// A page that is costly to merge is fetched less often.
function plan(cost = 0) {
  const wait = document.body.hasAttribute("data-incomplete") ? HURRIED : INTERVAL;
  clearTimeout(timer);
  timer = setTimeout(tick, Math.max(wait, 10 * cost));
}

function tick() {
  const isSelecting = getSelection().type === "Range" && !document.activeElement?.form;
  if (isPaused || document.hidden || isSelecting) plan();
  else refresh();
}

function search(form, wait) {
  const choices = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(choices)}`);
  // An answer that is on its way is to what was typed before.
  request?.abort();
  request = null;
  clearTimeout(timer);
  timer = setTimeout(refresh, wait);
}

// Up and down lead to the nearest square in the next row.
function neighbour(cell, key) {
  const cells = [...document.querySelectorAll("#map a")];
  const at = cells.indexOf(cell);
  const inLine = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: cells.length - 1 };
  if (key in inLine) return cells[inLine[key]];
  const onward = { ArrowUp: cells.slice(0, at).reverse(), ArrowDown: cells.slice(at) }[key] ?? [];
  const top = onward.find((other) => other.offsetTop !== cell.offsetTop)?.offsetTop;
  const distance = (other) => Math.abs(other.offsetLeft - cell.offsetLeft);
  return onward.filter((other) => other.offsetTop === top).sort((a, b) => distance(a) - distance(b))[0];
}

addEventListener("input", ({ target }) => search(target.form, TYPING));
addEventListener("submit", (event) => {
  event.preventDefault();
  search(event.target, 0);
});
addEventListener("visibilitychange", tick);
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target.form) return;
  const field = key === "/" && document.querySelector("#search input");
  const next = field || (target.matches("#map a") && neighbour(target, key));
  if (!next) return;
  event.preventDefault();
  next.focus();
});
for (const kind of ["mouseover", "focusin"]) {
  addEventListener(kind, ({ target }) => {
    const cell = target.closest?.("#map a");
    if (cell) byId("readout").textContent = cell.title;
  });
}
byId("pause").addEventListener("click", ({ target }) => {
  isPaused = !isPaused;
  target.setAttribute("aria-pressed", isPaused);
  tick();
});
byId("share").addEventListener("click", async ({ target }) => {
  const link = new URL(location);
  link.searchParams.delete("token");
  await navigator.clipboard.writeText(link.href);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy link"), 2000);
});
byId("controls").hidden = false;
plan();
