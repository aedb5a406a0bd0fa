import { html, svg } from "./dom.js";
import { count, plural, sum } from "./format.js";

const mostFleets = 100;

const matches = (n) => `${count(n)} ${n === 1 ? "match" : "matches"}`;

// stockAlarms are for the overview. A region with a server of any Fleet looks healthy, whatever the others lack.
export const stockAlarms = ({ soldOut }) => soldOut.map(({ fleet, refusing }) => ({
  tone: refusing ? "bad" : "warn",
  headline: `Fleet ${fleet} is sold out everywhere`,
  details: refusing && "requests for it are being refused",
}));

// stock has a row for each Fleet and a cell for each region, with the Fleets that are sold out first.
export function stock({ policies, soldOut }) {
  // A duplicate would count another policy's servers again.
  const counted = policies.filter(({ reason }) => reason !== "DuplicateClusterName");
  const sold = new Map(soldOut.map(({ fleet, refusing }) => [fleet, refusing ? "bad" : "warn"]));
  const names = [...new Set([...sold.keys(), ...counted.flatMap((policy) => policy.fleets.map(({ fleet }) => fleet)).toSorted()])];
  return [
    names.slice(0, mostFleets).map((name) => row(name, sold.get(name), counted)),
    names.length > mostFleets && html("li.quiet", `And ${plural(names.length - mostFleets, "more Fleet")}, which billet status --fleet shows.`),
  ];
}

function row(name, soldTone, policies) {
  const found = policies.map((policy) => policy.fleets.find(({ fleet }) => fleet === name));
  const unsure = policies.some((policy, i) => !found[i] && !policy.fleetsComplete);
  const running = sum(found.map((fleet) => fleet?.allocated ?? 0));
  return html(`li.${soldTone ?? "ok"}`,
    html("div",
      html("div.name", html("h3", name || "no Fleet"), soldTone && html("span.pill", "Sold out")),
      html("p.quiet", `${matches(running)} ${unsure ? "known" : "running"}`)),
    html("ul", policies.map((policy, i) => cell(policy, found[i]))));
}

function cell({ cluster, policy, reason, fleetsComplete }, fleet) {
  const { ready = 0, allocated = 0 } = fleet ?? {};
  return html("li.fleet",
    html("span", cluster || policy, reason === "Drained" && html("span.quiet", " drained")),
    html("span.quiet", fleet ? `${count(ready)} ready · ${matches(allocated)}` : fleetsComplete ? "none" : "not known"),
    svg("svg", { class: "bar", "aria-hidden": "true" },
      svg("rect", { class: "info", height: "100%", width: allocated > 0 ? "100%" : 0 }),
      svg("rect", { class: "ok", height: "100%", width: `${(100 * ready) / (ready + allocated || 1)}%` })));
}
