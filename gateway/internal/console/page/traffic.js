import { html, link } from "./dom.js";
import { count, plural, sum } from "./format.js";

const mostElsewhere = 5;

const failures = { noServer: "found no server", refused: "refused", failed: "failed" };
const silences = {
  unreachable: "does not answer",
  older: "runs an older Billet",
  off: "has its console off",
  unreadable: "gave an answer that cannot be read",
  gone: "left or was lost in the last five minutes",
};

const all = (kinds) => sum(Object.values(kinds));
const unserved = (kinds) => sum(Object.keys(failures).map((kind) => kinds[kind] ?? 0));

// trafficAlarms are for the overview, which is never green while requests fail, or may be failing unseen.
export function trafficAlarms({ lastMinute: { kinds = {} }, refusals, replicas }) {
  const silent = replicas.filter(({ missing }) => missing && missing !== "gone");
  const parts = Object.entries(failures).filter(([kind]) => kinds[kind]).map(([kind, words]) => `${count(kinds[kind])} ${words}`);
  return [
    unserved(kinds) > 0 && {
      tone: 2 * unserved(kinds) >= all(kinds) ? "bad" : "warn",
      headline: `${count(unserved(kinds))} of ${plural(all(kinds), "request")} went unserved in the last minute`,
      details: [parts.join(", "), kinds.refused && refusals[0].cause].filter(Boolean).join(" · "),
    },
    silent.length > 0 && { tone: "warn", headline: `The traffic of ${plural(silent.length, "replica")} is missing` },
  ].filter(Boolean);
}

export function coverage({ replicas, version }) {
  const heard = replicas.filter(({ missing }) => !missing).length;
  const whose = replicas.length === 1 ? "its one allocator replica" : `${heard === replicas.length ? "all" : `${heard} of`} ${replicas.length} allocator replicas`;
  return `requests that entered through ${whose} · ${version}`;
}

// notices say what the charts leave out.
export function notices({ replicas, byNamespace }, namespace) {
  const elsewhere = Object.entries(byNamespace)
    .filter(([name, kinds]) => name !== namespace && unserved(kinds) > 0)
    .toSorted(([, a], [, b]) => unserved(b) - unserved(a));
  const named = ([name, kinds], i) => [i > 0 && ", ", link(`?${new URLSearchParams({ namespace: name })}`, name), ` (${count(unserved(kinds))} of ${count(all(kinds))})`];
  return [
    replicas.map(({ name, missing }) => missing && html("p.why.warn", "The traffic of replica ", html("b", name), ` is missing: it ${silences[missing]}.`)),
    elsewhere.length > 0 && html("p.why.idle", "In the last five minutes, requests went unserved in other namespaces: ",
      elsewhere.slice(0, mostElsewhere).map(named), elsewhere.length > mostElsewhere && ` and ${elsewhere.length - mostElsewhere} more`),
  ];
}

export const refusals = (traffic) => traffic.refusals.length > 0 && html("div.card.refusals",
  html("div.caption", html("h3", "Refused requests"), html("span.quiet", "in the last five minutes")),
  html("ul", traffic.refusals.map(({ cause, requests }) => html("li.refused", html("span.pill", count(requests)), html("span", cause)))));
