// The server draws every page. This keeps the page fresh, and shows its times in the local zone.
const REFRESH_MS = 5000;
const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
const formats = {
  full: new Intl.DateTimeFormat([], { ...day, ...clock, second: "2-digit" }),
  minute: new Intl.DateTimeFormat([], { ...day, ...clock }),
  second: new Intl.DateTimeFormat([], { ...clock, second: "2-digit" }),
};

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.title = moment.toString();
    if (time.dataset.style) time.textContent = formats[time.dataset.style].format(moment);
  }
}

function replace(part, fresh) {
  const selection = getSelection();
  // A person may be copying a path.
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return;
  if (part.isEqualNode(fresh)) return;
  const focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
  part.replaceWith(fresh);
  fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

let latest = 0;
let timer;

async function refresh() {
  const mine = ++latest;
  clearTimeout(timer);
  if (document.hidden) return;
  let page = null;
  try {
    // Built from its parts, because fetch refuses an address with a password in it.
    const reply = await fetch(location.origin + location.pathname + location.search, {
      headers: { accept: "text/html" },
      signal: AbortSignal.timeout(20000),
    });
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status >= 500 || !page.getElementById("content")) page = null;
  } catch {
    page = null;
  }
  if (mine !== latest) return;
  document.getElementById("offline").hidden = page !== null;
  if (page) {
    localize(page);
    for (const part of document.querySelectorAll("[data-live]")) {
      replace(part, page.getElementById(part.id));
    }
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

function filter(event) {
  event.preventDefault();
  const given = [...new FormData(event.currentTarget)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(given)}`);
  latest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
}

for (const form of document.forms) {
  form.addEventListener("input", filter);
  form.addEventListener("submit", filter);
}
document.addEventListener("visibilitychange", refresh);
localize(document);
timer = setTimeout(refresh, REFRESH_MS);
