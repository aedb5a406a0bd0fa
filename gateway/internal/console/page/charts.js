import { html, svg } from "./dom.js";
import { count, duration, percent, plural, sum } from "./format.js";

export const kinds = {
  allocated: { tone: "ok", word: "Allocated" },
  failedOver: { tone: "info", word: "Failed over" },
  noServer: { tone: "warn", word: "No server" },
  refused: { tone: "refused", word: "Refused" },
  failed: { tone: "bad", word: "Failed" },
};

export const caption = (title, note) => html("figcaption", html("h3", title), html("span.quiet", note));
export const key = (tone, word, value) => html(`li.${tone}`, word, value !== undefined && html("b", value));
const requests = (point) => sum(Object.values(point.kinds ?? {}));

// intended is each cluster's share if all were well: the best priority's weights.
function intended(policies) {
  const active = policies.filter((policy) => policy.weight > 0 && !["DuplicateClusterName", "InvalidPolicy"].includes(policy.reason));
  const best = Math.min(...active.map((policy) => policy.priority));
  const first = active.filter((policy) => policy.priority === best);
  const total = sum(first.map((policy) => Number(policy.weight)));
  return new Map(first.map((policy) => [policy.cluster, policy.weight / total]));
}

export function share({ points, stepSeconds }, policies) {
  const wanted = intended(policies);
  const served = new Map(policies.map((policy) => [policy.cluster, 0]));
  for (const point of points.slice(-60 / stepSeconds)) {
    for (const [cluster, n] of Object.entries(point.clusters ?? {})) served.set(cluster, (served.get(cluster) ?? 0) + n);
  }
  const total = sum([...served.values()]);
  const row = ([cluster, n]) => {
    const [actual, goal] = [n / (total || 1), wanted.get(cluster) ?? 0];
    return html("div.fleet",
      html("span", cluster),
      html("span.quiet", html("b", total ? percent(actual) : "–"), ` actual · ${percent(goal)} intended`),
      svg("svg", { class: "bar tall", "aria-hidden": "true" },
        svg("rect", { class: "info", height: "100%", width: `${actual * 100}%` }),
        svg("line", { class: "goal", x1: `${goal * 100}%`, x2: `${goal * 100}%`, y1: "-25%", y2: "125%" })));
  };
  return [
    caption("Share", `${plural(total, "server")} in the last minute`),
    html("div.rows", [...served].map(row)),
    html("ul.legend", key("info", "Actual"), key("goal", "Intended by the policies")),
  ];
}

// shown is the whole minutes that have had traffic, so that a young process's charts are not mostly empty.
function shown({ points, stepSeconds }) {
  const first = points.findIndex(requests);
  const minutes = first < 0 ? 1 : Math.ceil(((points.length - first) * stepSeconds) / 60);
  const last = points.slice((-minutes * 60) / stepSeconds);
  return { minutes, points: last, width: last.length };
}

// roundUp gives the next of 1, 2, 4, 6, 8, 10, 20…, whose halves are round too.
export function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * [1, 2, 4, 6, 8, 10].find((n) => n * unit >= value);
}

export function plot({ minutes, width }, top, label, description, marks) {
  const rule = (y) => svg("line", { class: "rule", x1: 0, x2: width, y1: y, y2: y });
  return html("div.plot",
    html("div.y", [top, top / 2, 0].map((value) => html("span", label(value)))),
    svg("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description }, [0, 50, 100].map(rule), marks),
    html("div.x", html("span", `${minutes} min ago`), html("span", "now")));
}

export function outcomes(traffic) {
  const view = shown(traffic);
  const top = roundUp(Math.max(...view.points.map(requests)) / traffic.stepSeconds);
  const bars = view.points.map((point, i) => {
    let y = 100;
    return Object.entries(kinds).map(([kind, { tone }]) => {
      const height = (100 * (point.kinds?.[kind] ?? 0)) / traffic.stepSeconds / top;
      y -= height;
      return height > 0 && svg("rect", { class: tone, x: i + 0.12, width: 0.76, y, height });
    });
  });
  const total = (kind) => sum(view.points.map((point) => point.kinds?.[kind] ?? 0));
  return [
    caption("Outcomes", "requests a second"),
    plot(view, top, count, "Requests a second over time, by outcome. The totals follow.", bars),
    html("ul.legend", html("li.span", view.minutes === 1 ? "Last minute:" : `Last ${view.minutes} minutes:`),
      Object.entries(kinds).map(([kind, { tone, word }]) => (total(kind) > 0 || kind === "allocated" || kind === "failed") && key(tone, word, count(total(kind))))),
  ];
}

export function latency(traffic) {
  const view = shown(traffic);
  const top = roundUp(Math.max(...view.points.map((point) => point.p99Ms ?? 0)));
  // A step without requests is a gap, and a lone step is a dot.
  const line = (field, tone) => svg("path", {
    class: `line ${tone}`,
    d: view.points.map((point, i) => (point[field] ? `${view.points[i - 1]?.[field] ? "L" : "M"}${i + 0.5} ${100 - (100 * point[field]) / top}h0` : "")).join(""),
  });
  const { medianMs, p99Ms } = traffic.lastMinute;
  return [
    caption("Latency", `of whole requests, in steps of ${traffic.stepSeconds} s`),
    plot(view, top, duration, "Latency over time. The last minute’s values follow.", [line("p99Ms", "warn"), line("medianMs", "info")]),
    html("ul.legend", html("li.span", "Last minute:"), key("info", "Median", p99Ms ? duration(medianMs) : "–"), key("warn", "99th percentile", p99Ms ? duration(p99Ms) : "–")),
  ];
}
