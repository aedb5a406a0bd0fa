import { kinds } from "./charts.js";
import { html } from "./dom.js";
import { clock, duration, words } from "./format.js";

const tones = { ALLOCATED: "ok", FULL: "warn", NOT_DONE: "idle", UNKNOWN: "bad" };
const protocols = { grpc: "gRPC", rest: "REST", kubernetes: "the Kubernetes API" };

export function recent(rows, { replicas }) {
  return rows.length ? rows.map((row) => allocation(row, replicas.length > 1)) : html("li.empty", "Nothing yet in this region.");
}

function allocation({ ended, kind, result, replayed, server, tookMs, attempts = [], trace, cause, over, wanted, replica, noNamespace }, amongReplicas) {
  const word = replayed ? "Replayed" : result === "OK" ? kinds[kind].word : words(result);
  const passedOver = wanted && !replayed && attempts.length > 0 && attempts[0].cluster !== wanted;
  const origin = [cause && `over ${protocols[over]}`, noNamespace && "its namespace is not known", amongReplicas && kind !== "allocated" && `replica ${replica}`].filter(Boolean);
  return html(`li.${kinds[kind].tone}`,
    html("time.quiet", clock(ended)),
    html("span.pill", word),
    html("div.story",
      html("ol.attempts", attempts.map(attempt), server && html("li.quiet", server), passedOver && html("li.quiet", `wanted in ${wanted}`)),
      cause && html("p", cause),
      attempts.map(({ cluster, message }) => message && html("p.quiet", `${cluster}: ${message}`)),
      origin.length > 0 && html("p.quiet", origin.join(" · ")),
      trace && kind !== "allocated" && html("p.quiet", "trace ", html("code", trace))),
    html("span.took", duration(tookMs)));
}

function attempt({ cluster, outcome, tookMs }) {
  return html(`li.attempt.${tones[outcome] ?? "idle"}`, html("b", cluster), ` ${words(outcome).toLowerCase()} `, tookMs > 0 && html("span.quiet", duration(tookMs)));
}
