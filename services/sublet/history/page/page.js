// The server renders and escapes everything. This script only swaps in the parts that have changed.

const EVERY_MS = 2000;
const TIMEOUT_MS = 8000;

async function fetchPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function swap(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const before = old.querySelector(".scroll");
  const after = fresh.querySelector(".scroll");
  const left = before?.scrollLeft ?? 0;
  const hadFocus = before === document.activeElement;
  old.replaceWith(fresh);
  after?.scrollTo(left, 0);
  if (hadFocus) after?.focus({ preventScroll: true });
}

function setText(id, text) {
  // A screen reader would repeat a status that is set again.
  const element = document.getElementById(id);
  if (element.textContent !== text) element.textContent = text;
}

function show(page) {
  document.body.className = page.body.className;
  for (const id of ["sign", "time"]) setText(id, page.getElementById(id).textContent);
  for (const fresh of page.querySelectorAll("main > *")) {
    const old = document.getElementById(fresh.id);
    if (old) swap(old, fresh);
    else document.querySelector("main").append(fresh);
  }
}

async function refresh() {
  try {
    show(await fetchPage());
  } catch {
    document.body.className = "stale";
    setText("sign", "Stale. The page's server does not answer.");
  }
  setTimeout(refresh, EVERY_MS);
}

setTimeout(refresh, EVERY_MS);
