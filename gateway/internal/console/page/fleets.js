import { key, plot, roundUp } from "./charts.js";
import { html, svg } from "./dom.js";
import { count, duration, plural, words } from "./format.js";

// The supply is stacked in this order, from the bottom.
const layers = [
  { field: "inUse", tone: "info", word: "In use" },
  { field: "ready", tone: "ok", word: "Ready" },
  { field: "starting", tone: "warn", word: "Starting" },
];
const worstFirst = ["bad", "warn", "ok", "idle"];
const longestMinutes = 5;

const inTrouble = ({ reason }) => reason && !["Starting", "RollingOut"].includes(reason);

function health(fleet) {
  const { autoscaler } = fleet;
  if (fleet.matchesFailing) return { tone: "bad", word: "Matches crashing" };
  if (inTrouble(fleet)) return { tone: "bad", word: words(fleet.reason) };
  if (!autoscaler) return { tone: "idle", word: "No autoscaler" };
  if (!autoscaler.reason) return { tone: "idle", word: "Not scaled yet" };
  if (!autoscaler.ableToScale) return { tone: "bad", word: words(autoscaler.reason) };
  if (autoscaler.reason === "AtMaximum") return { tone: "warn", word: "At maximum" };
  if (autoscaler.reason !== "Scaling") return { tone: "idle", word: words(autoscaler.reason) };
  return { tone: "ok", word: autoscaler.demand ? "Follows demand" : "Autoscaled" };
}

// fleetAlarms are for the overview. A region whose matches crash still has Ready servers, and so looks healthy.
export const fleetAlarms = ({ fleets }) =>
  fleets.filter(({ matchesFailing }) => matchesFailing).map(({ fleet }) => ({ tone: "bad", headline: `Matches of ${fleet} keep crashing` }));

export function fleets({ fleets, omittedFleets }, supply) {
  const past = new Map(supply.map(({ fleet, samples }) => [fleet, samples]));
  const rank = (fleet) => worstFirst.indexOf(health(fleet).tone);
  return [
    fleets.toSorted((a, b) => rank(a) - rank(b)).map((fleet) => card(fleet, past.get(fleet.fleet) ?? [])),
    !fleets.length && html("li.quiet", "None to show in this namespace."),
    omittedFleets > 0 && html("li.quiet", `And ${plural(omittedFleets, "more Fleet")}, which kubectl get fleets lists.`),
  ];
}

function card(fleet, past) {
  const { tone, word } = health(fleet);
  const { autoscaler } = fleet;
  const now = { ...fleet, agoSeconds: 0, maxReplicas: autoscaler?.maxReplicas ?? 0 };
  const troubled = autoscaler && (!autoscaler.ableToScale || autoscaler.reason === "AtMaximum");
  return html(`li.card.region.${tone}`,
    html("div.name", html("h3", fleet.fleet), html("span.pill", word)),
    html("p.quiet", autoscaler ? `autoscaler ${autoscaler.name}` : "its replicas are set elsewhere"),
    autoscaler?.demand && figures(autoscaler.demand),
    chart([...past, now], autoscaler?.demand ? "Demand wants" : "Replicas"),
    fleet.matchesFailing && html("p.why", fleet.matchesFailing),
    inTrouble(fleet) && html("p.why", fleet.message),
    autoscaler?.message && html(troubled ? "p.why" : "p.quiet", autoscaler.message));
}

function figures({ perMinute, startTime, waiting }) {
  const figure = (label, value) => html("div", html("dt", label), html("dd", value));
  return html("dl",
    figure("Requests/min", perMinute.toLocaleString("en", { maximumSignificantDigits: 3 })),
    figure("Start time", startTime ? duration(parseFloat(startTime) * 1000) : "–"),
    figure("Waiting", count(waiting)));
}

function chart(samples, wantedWord) {
  const now = samples.at(-1);
  const minutes = Math.min(Math.max(Math.ceil(samples[0].agoSeconds / 60), 1), longestMinutes);
  const width = minutes * 60;
  const height = (sample, layerCount) => layers.slice(0, layerCount).reduce((total, { field }) => total + sample[field], 0);
  const highest = Math.max(...samples.map((sample) => Math.max(height(sample, layers.length), sample.wanted)), 2);
  // A maximum far above the Fleet would flatten the rest, so it is then only in the legend.
  const top = roundUp(now.maxReplicas <= 3 * highest ? Math.max(highest, now.maxReplicas) : highest);
  const at = (sample, value) => `${Math.max(width - sample.agoSeconds, 0).toFixed(1)} ${(100 - (100 * value) / top).toFixed(1)}`;
  const edge = (layerCount) => samples.map((sample) => at(sample, height(sample, layerCount)));
  const line = (style, some, field) => some.length > 0 && svg("path", { class: `line ${style}`, d: `M${some.map((sample) => at(sample, sample[field])).join("L")}h0` });
  const bounded = samples.slice(samples.findLastIndex(({ maxReplicas }) => !maxReplicas || maxReplicas > top) + 1);
  return [
    plot({ minutes, width }, top, count, "Servers over time, against those wanted. The latest values follow.", [
      layers.map(({ tone }, i) => svg("path", { class: `area ${tone}`, d: `M${[...edge(i + 1), ...edge(i).reverse()].join("L")}Z` })),
      line("goal", samples, "wanted"),
      line("limit", bounded, "maxReplicas"),
    ]),
    html("ul.legend",
      layers.map(({ field, tone, word }) => key(tone, word, count(now[field]))),
      key("goal.level", wantedWord, count(now.wanted)),
      now.maxReplicas > 0 && key("limit.level", "Maximum", count(now.maxReplicas))),
  ];
}
