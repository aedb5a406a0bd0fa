import { html } from "./dom.js";
import { count, words } from "./format.js";

const worstFirst = ["bad", "warn", "info", "idle", "ok"];
const phaseTones = new Map([["RolledBack", "bad"], ["Paused", "warn"], ["Canary", "info"], ["Waiting", "idle"], ["Complete", "ok"]]);

const nameOf = ({ cluster }) => cluster || "this cluster";

// A cluster that no wave names need not run the Fleet at all. An unreachable one may well run it.
const takesPart = ({ wave, silence }, waves) => wave <= waves || !["NoRollout", "StockAgones", "Older"].includes(silence);

function health(cluster, waves) {
  const { phase, reason } = cluster.progress;
  const silence = { NoRollout: "No FleetRollout", Older: "Older Billet" }[cluster.silence] ?? words(cluster.silence);
  if (silence) return { tone: takesPart(cluster, waves) ? "warn" : "idle", word: silence };
  if (!phase) return reason ? { tone: "warn", word: words(reason) } : { tone: "idle", word: "Not reported yet" };
  return { tone: phaseTones.get(phase) ?? "idle", word: words(phase) };
}

// summary is the state of the cluster that matters most.
function summary({ clusters, waves }) {
  const states = clusters.filter((cluster) => takesPart(cluster, waves)).map((cluster) => health(cluster, waves));
  return states.toSorted((a, b) => worstFirst.indexOf(a.tone) - worstFirst.indexOf(b.tone))[0] ?? { tone: "idle", word: "Not reported yet" };
}

// releaseAlarms are for the overview: a release that was rolled back, or that waits for a silent cluster.
export function releaseAlarms({ rollouts }) {
  return rollouts.flatMap(({ fleet, clusters }) => {
    const failed = clusters.filter(({ progress }) => progress.phase === "RolledBack");
    if (failed.length) {
      const { release } = failed[0].progress;
      const where = failed.filter(({ progress }) => progress.release === release).map(nameOf).join(", ");
      return { tone: "bad", headline: `Release ${release} of ${fleet} was rolled back in ${where}` };
    }
    const waiting = clusters.findLast(({ progress }) => progress.reason === "EarlierWave");
    const silent = clusters.filter(({ silence, wave }) => silence && wave < waiting?.wave).map(nameOf).join(", ");
    return silent ? { tone: "warn", headline: `Release ${waiting.progress.release} of ${fleet} waits for word from ${silent}` } : [];
  });
}

export function releases({ rollouts }) {
  const rank = (rollout) => worstFirst.indexOf(summary(rollout).tone);
  return rollouts.toSorted((a, b) => rank(a) - rank(b)).map(card);
}

function card(rollout) {
  const { tone, word } = summary(rollout);
  return html(`li.card.region.${tone}`,
    html("div.name", html("h3", rollout.fleet), html("span.pill", word)),
    html("p.quiet", rollout.name ? `FleetRollout ${rollout.name}` : "only other regions have a FleetRollout for it"),
    html("ol", rollout.clusters.map((cluster) => row(cluster, rollout.waves))));
}

function row(cluster, waves) {
  const { tone, word } = health(cluster, waves);
  const { phase, message } = cluster.progress;
  const wave = cluster.wave <= waves ? `wave ${cluster.wave}` : !takesPart(cluster, waves) ? "not waited for" : waves > 0 && "last wave";
  return html(`li.progress.${tone}`,
    html("div", html("h4", nameOf(cluster)), html("p.quiet", [wave, cluster.local && "local"].filter(Boolean).join(" · "))),
    html("span.pill", word),
    phase && figures(cluster.progress),
    message && html(tone === "bad" || tone === "warn" ? "p.why" : "p.quiet", message));
}

function figures({ phase, release, step, steps, share, passed, failed, needed }) {
  const figure = (label, value) => html("div", html("dt", label), html("dd", value || "–"));
  const matches = (text) => count(Number(text)); // JSON has 64-bit numbers as strings
  const counting = needed > 0 && (phase === "Canary" || phase === "Paused");
  return html("dl",
    figure("Release", release),
    figure("Step", step > 0 && step <= steps && phase !== "Complete" && `${step} of ${steps}`),
    figure("Share", share),
    figure("Passed", counting ? `${matches(passed)} of ${matches(needed)}` : matches(passed)),
    figure("Failed", matches(failed)));
}
