import { call, Refusal } from "./api.js";
import { latency, outcomes, share } from "./charts.js";
import { byId, html, show } from "./dom.js";
import { compose, explain } from "./explain.js";
import { fleetAlarms, fleets } from "./fleets.js";
import { clock, plural } from "./format.js";
import { recent } from "./recent.js";
import { regions, overview } from "./regions.js";
import { releaseAlarms, releases } from "./releases.js";

const refreshMs = 2000;
const mostHeadlines = 4;

let namespace = new URLSearchParams(location.search).get("namespace") ?? "";
let traffic, readAt, timer;
let paused = false;
let latestRefresh = 0;

function announce({ tone, headline, details }) {
  show("overview", html(`p.overview.${tone}`, html("strong", headline), html("span", details)));
  document.title = `${headline} · Billet`;
}

// headlines leads with the worst news, and names the rest after it. Among equals, the regions come first.
function headlines(status) {
  const ofRegions = overview(status, namespace);
  const rank = ({ tone }) => ["bad", "warn", "idle", "ok"].indexOf(tone);
  const [{ tone, headline }, ...rest] = [ofRegions, ...fleetAlarms(status), ...releaseAlarms(status)].toSorted((a, b) => rank(a) - rank(b));
  const named = rest.slice(0, mostHeadlines).flatMap((news) => [news.headline, news.details]);
  const details = [headline === ofRegions.headline && ofRegions.details, ...named, rest.length > mostHeadlines && `and ${rest.length - mostHeadlines} more`];
  return { tone, headline, details: details.filter(Boolean).join(" · ") };
}

const showOptions = (id, values) => show(id, [...new Set(values)].filter(Boolean).map((value) => html("option", value)));
const showRecent = () => traffic && show("recent", recent(byId("troubled").checked ? traffic.troubled : traffic.recent));

function render({ status, refusal }, supply) {
  announce(refusal ? { tone: "warn", headline: "The regions cannot be shown", details: refusal.message } : headlines(status));
  show("cluster", status.cluster);
  show("regions", regions(status, namespace));
  show("regions-note", `as this allocator saw them at ${clock(readAt)}`, status.pendingTakeBacks > 0 && html("b.warn", ` · ${plural(status.pendingTakeBacks, "take-back")} pending`));
  show("releases", releases(status));
  byId("releases-part").hidden = !status.rollouts.length;
  show("supply", fleets(status, supply));
  const others = status.replicas.length - 1;
  show("traffic-note", `only requests that entered through ${traffic.replica || "this process"}`,
    others > 0 && `, not the ${plural(others, "other replica")}`, ` · ${traffic.version}`);
  show("share", share(traffic, status.policies));
  show("outcomes", outcomes(traffic));
  show("latency", latency(traffic));
  showRecent();
  showOptions("namespaces", traffic.namespaces ?? []);
  showOptions("fleets", status.policies.flatMap((policy) => policy.fleets.map(({ fleet }) => fleet)));
}

async function read() {
  if (!namespace) {
    const { namespaces } = await call("api/traffic");
    enter(namespace || namespaces?.find(Boolean) || "default");
  }
  const query = new URLSearchParams({ namespace });
  const unknown = (refusal) => {
    if (refusal instanceof Refusal) return { refusal, status: { policies: [], replicas: [], fleets: [], rollouts: [] } };
    throw refusal;
  };
  return Promise.all([call(`api/traffic?${query}`), call(`api/status?${query}`).then((status) => ({ status }), unknown), call(`api/supply?${query}`)]);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latestRefresh;
  const [newTraffic, answer, supply] = await read().catch((error) => [null, error]);
  if (turn !== latestRefresh) return;
  if (!paused) timer = setTimeout(refresh, refreshMs);
  document.body.classList.toggle("stale", !newTraffic);
  if (!newTraffic) return announce({ tone: "bad", headline: readAt ? `No news since ${clock(readAt)}` : "No news", details: answer.message });
  [traffic, readAt] = [newTraffic, Date.now()];
  render(answer, supply);
}

function enter(name) {
  namespace = byId("namespace").value = name.trim().toLowerCase();
  history.replaceState(null, "", `?${new URLSearchParams({ namespace })}`);
  compose(namespace);
  show("plan");
}

function togglePause() {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  document.body.classList.toggle("paused", paused);
  clearTimeout(timer);
  latestRefresh++;
  if (!paused) refresh();
}

byId("namespace").addEventListener("change", ({ target }) => {
  enter(target.value);
  refresh();
});
byId("pause").addEventListener("click", togglePause);
byId("troubled").addEventListener("change", showRecent);
for (const id of ["fleet", "order"]) byId(id).addEventListener("input", () => compose(namespace));
byId("explain").addEventListener("submit", explain);
document.addEventListener("submit", (event) => event.preventDefault());

enter(namespace);
refresh();
