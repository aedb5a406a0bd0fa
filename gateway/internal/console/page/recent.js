import { kinds } from "./charts.js";
import { html } from "./dom.js";
import { clock, duration, words } from "./format.js";

const tones = { ALLOCATED: "ok", FULL: "warn", NOT_DONE: "idle", UNKNOWN: "bad" };

export function recent(rows) {
  return rows.length ? rows.map(allocation) : html("li.empty", "Nothing yet on this replica.");
}

function allocation({ ended, kind, result, replayed, server, tookMs, attempts = [], trace }) {
  const word = replayed ? "Replayed" : result === "OK" ? kinds[kind].word : words(result);
  return html(`li.${kinds[kind].tone}`,
    html("time.quiet", clock(ended)),
    html("span.pill", word),
    html("div.story",
      html("ol.attempts", attempts.map(attempt), server && html("li.quiet", server)),
      attempts.map(({ cluster, message }) => message && html("p.quiet", `${cluster}: ${message}`)),
      trace && kind !== "allocated" && html("p.quiet", "trace ", html("code", trace))),
    html("span.took", duration(tookMs)));
}

function attempt({ cluster, outcome, tookMs }) {
  return html(`li.attempt.${tones[outcome] ?? "idle"}`, html("b", cluster), ` ${words(outcome).toLowerCase()} `, tookMs > 0 && html("span.quiet", duration(tookMs)));
}
