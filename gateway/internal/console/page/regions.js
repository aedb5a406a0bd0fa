import { command, editCommand } from "./command.js";
import { html } from "./dom.js";
import { count, duration, percent, plural, sum, words } from "./format.js";

const expiryWarningDays = 14;
const worstFirst = ["bad", "warn", "idle", "ok"];

function health(policy) {
  if (policy.reason === "Drained" || policy.reason === "DuplicateClusterName") return { tone: "idle", word: words(policy.reason) };
  if (!policy.ready) return { tone: policy.reason === "Connecting" ? "warn" : "bad", word: words(policy.reason) };
  if (policy.available === 0) return { tone: "warn", word: "No Ready servers" };
  return { tone: "ok", word: "Healthy" };
}

const differs = ({ comparison }) => comparison?.differences.length > 0;

// policyAlarms are for the overview. A difference that may well be meant is named there, and leaves its colour alone.
export function policyAlarms({ policies }) {
  const names = (problem) => policies.filter((policy) => differs(policy) && policy.comparison.problem === problem).map(({ cluster }) => cluster).join(", ");
  return [
    names(true) && { tone: "warn", headline: `A drain differs between this region and ${names(true)}` },
    names(false) && { tone: "ok", headline: `policies differ in ${names(false)}` },
  ].filter(Boolean);
}

// overview is the one line to read first.
export function overview({ policies }, namespace) {
  const having = (tone) => policies.filter((policy) => health(policy).tone === tone);
  const name = (policy) => `${policy.cluster || policy.policy}: ${health(policy).word.toLowerCase()}`;
  const [bad, warn, idle, ok] = worstFirst.map(having);
  const details = [...bad, ...warn, ...idle].map(name).join(" · ");
  const need = (some) => `${some.length} of ${plural(policies.length, "region")} ${some.length === 1 ? "needs" : "need"} attention`;
  if (!policies.length) return { tone: "idle", headline: `No policies in ${namespace}`, details: "Only this cluster can be asked for servers." };
  if (!policies.some((policy) => policy.ready)) return { tone: "bad", headline: "No region is usable", details };
  if (bad.length || warn.length) return { tone: bad.length ? "bad" : "warn", headline: need([...bad, ...warn]), details };
  return { tone: "ok", headline: `${plural(ok.length, "region")} healthy`, details };
}

export function regions({ policies }) {
  const rank = (policy) => worstFirst.indexOf(health(policy).tone);
  return policies
    .toSorted((a, b) => rank(a) - rank(b) || a.priority - b.priority || a.policy.localeCompare(b.policy))
    .map(region);
}

// commands drain each region that is failing, and undrain each that is drained.
// A wrong endpoint is a fault of this region's policy, and a drain would take a sound region out of use for all.
export function commands(status, namespace) {
  const verb = (policy) => (policy.reason === "Drained" ? "undrain" : health(policy).tone === "bad" && "drain");
  const isWrong = ({ reason }) => reason === "WrongCluster";
  const verbs = new Map(status.policies.filter((policy) => policy.cluster && !isWrong(policy) && verb(policy)).map((policy) => [policy.cluster, verb(policy)]));
  return [
    ...status.policies.filter(isWrong).map(({ policy }) => editCommand(namespace, policy, status)),
    ...[...verbs].map(([cluster, word]) => command(word, namespace, cluster, status)),
  ];
}

function region(policy) {
  const { tone, word } = health(policy);
  const figure = (label, value) => html("div", html("dt", label), html("dd", value ?? "–"));
  const facts = [
    policy.policy !== policy.cluster && `policy ${policy.policy}`,
    policy.region !== policy.cluster && policy.region,
    `priority ${policy.priority}`,
    `weight ${policy.weight}`,
  ];
  const roundTrip = policy.reason === "Local" ? "local" : policy.roundTrip && duration(parseFloat(policy.roundTrip) * 1000);
  const daysLeft = policy.certificateExpiry ? Math.floor((new Date(policy.certificateExpiry) - Date.now()) / 864e5) : Infinity;
  const heard = policy.available !== undefined;
  return html(`li.card.region.${tone}`,
    html("div.name", html("h3", policy.cluster || policy.policy), html("span.pill", word)),
    html("p.quiet", facts.filter(Boolean).join(" · ")),
    html("dl",
      figure("Ready", heard ? count(policy.available) : null),
      figure("Matches", heard ? count(sum(policy.fleets.map(({ allocated }) => allocated))) : null),
      figure("Round trip", roundTrip),
      figure("Share now", percent(policy.share))),
    html(policy.ready ? "p.quiet" : "p.why", policy.message),
    differs(policy) && html(policy.comparison.problem ? "p.why.warn" : "p.why.idle", html("b", "Policies differ: "), policy.comparison.message),
    daysLeft >= 0 && daysLeft < expiryWarningDays && html("p.why.warn", `A certificate on this connection expires within ${plural(daysLeft + 1, "day")}.`),
  );
}
