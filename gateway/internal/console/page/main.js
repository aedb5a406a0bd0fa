import { call, Refusal } from "./api.js";
import { latency, outcomes, share } from "./charts.js";
import { copy, guessContexts, rememberContexts } from "./command.js";
import { byId, html, show } from "./dom.js";
import { explainIn, learn } from "./explain.js";
import { fleetAlarms, fleets } from "./fleets.js";
import { flows } from "./flows.js";
import { clock, plural } from "./format.js";
import { recent } from "./recent.js";
import { commands, overview, policyAlarms, regions } from "./regions.js";
import { releaseAlarms, releases } from "./releases.js";
import { stock, stockAlarms } from "./stock.js";
import { coverage, notices, refusals, trafficAlarms } from "./traffic.js";

const refreshMs = 2000;
const mostHeadlines = 4;

let namespace = new URLSearchParams(location.search).get("namespace") ?? "";
let traffic, status, news, readAt, timer;
let paused = false;
let latestRefresh = 0;

// announce says first of all that the page is paused, since what it last heard may no longer be so.
function announce() {
  const { tone, headline, details } = paused
    ? { tone: "warn", headline: "Paused", details: news && readAt ? `This page shows ${clock(readAt)}, when it said: ${news.headline}` : "Nothing has been read yet." }
    : (news ?? { tone: "idle", headline: "Loading…" });
  show("overview", html(`p.overview.${tone}`, html("strong", headline), html("span", details)));
  document.title = `${headline} · Billet`;
}

// headlines leads with the worst news, and names the rest after it. Among equals, the regions come first.
function headlines() {
  const ofRegions = overview(status, namespace);
  const rank = ({ tone }) => ["bad", "warn", "idle", "ok"].indexOf(tone);
  const all = [ofRegions, ...[stockAlarms, fleetAlarms, releaseAlarms, policyAlarms].flatMap((alarms) => alarms(status)), ...trafficAlarms(traffic)];
  const [{ tone, headline, details: first }, ...rest] = all.toSorted((a, b) => rank(a) - rank(b));
  const named = rest.slice(0, mostHeadlines).map((item) => (item.details ? `${item.headline} (${item.details})` : item.headline));
  const details = [first, ...named, rest.length > mostHeadlines && `and ${rest.length - mostHeadlines} more`];
  return { tone, headline, details: details.filter(Boolean).join(" · ") };
}

const showOptions = (id, values) => show(id, [...new Set(values)].filter(Boolean).map((value) => html("option", value)));
const showRecent = () => traffic && show("recent", recent(byId("troubled").checked ? traffic.troubled : traffic.recent, traffic));

function showCommands() {
  show("commands", commands(status, namespace));
  byId("contexts").placeholder = guessContexts(status).join(", ");
  byId("commands-part").hidden = !byId("commands").children.length;
}

function render(refusal, supply) {
  document.body.classList.remove("loading");
  news = refusal ? { tone: "warn", headline: "The regions cannot be shown", details: refusal.message } : headlines();
  announce();
  show("cluster", status.cluster);
  show("regions", regions(status));
  showCommands();
  show("regions-note", `as this allocator saw them at ${clock(readAt)}`, status.pendingTakeBacks > 0 && html("b.warn", ` · ${plural(status.pendingTakeBacks, "take-back")} pending`));
  show("stock", stock(status));
  byId("stock-part").hidden = !byId("stock").children.length;
  show("releases", releases(status));
  byId("releases-part").hidden = !status.rollouts.length;
  show("supply", fleets(status, supply));
  show("traffic-note", coverage(traffic));
  show("notices", notices(traffic, namespace), refusals(traffic));
  show("flows", flows(traffic, status.policies));
  show("share", share(traffic, status.policies));
  show("outcomes", outcomes(traffic));
  show("latency", latency(traffic));
  showRecent();
  showOptions("namespaces", traffic.namespaces ?? []);
  learn(status);
}

async function read() {
  if (!namespace) {
    const start = await call("api/start");
    enter(namespace || start.namespace);
  }
  const query = new URLSearchParams({ namespace });
  const unknown = (refusal) => {
    if (refusal instanceof Refusal) return { refusal, status: { policies: [], replicas: [], fleets: [], rollouts: [], soldOut: [] } };
    throw refusal;
  };
  return Promise.all([call(`api/traffic?${query}`), call(`api/status?${query}`).then((reply) => ({ status: reply }), unknown), call(`api/supply?${query}`)]);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latestRefresh;
  const [newTraffic, answer, supply] = await read().catch((error) => [null, error]);
  if (turn !== latestRefresh) return;
  if (!paused) timer = setTimeout(refresh, refreshMs);
  document.body.classList.toggle("stale", !newTraffic);
  if (!newTraffic) {
    news = { tone: "bad", headline: readAt ? `No news since ${clock(readAt)}` : "No news", details: answer.message };
    return announce();
  }
  [traffic, status, readAt] = [newTraffic, answer.status, Date.now()];
  render(answer.refusal, supply);
}

function enter(name) {
  namespace = byId("namespace").value = name.trim().toLowerCase();
  history.replaceState(null, "", `?${new URLSearchParams({ namespace })}`);
  explainIn(namespace);
}

function togglePause() {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  document.body.classList.toggle("paused", paused);
  clearTimeout(timer);
  latestRefresh++;
  if (paused) return announce();
  news = undefined;
  announce();
  refresh();
}

byId("namespace").addEventListener("change", ({ target }) => {
  enter(target.value);
  refresh();
});
byId("pause").addEventListener("click", togglePause);
byId("troubled").addEventListener("change", showRecent);
byId("commands").addEventListener("click", copy);
byId("contexts").addEventListener("input", showCommands);
document.addEventListener("submit", (event) => event.preventDefault());

rememberContexts();
enter(namespace);
announce();
refresh();
