import { call } from "./api.js";
import { byId, html, show } from "./dom.js";

// compose writes the fields into the request, which can then be edited and is all that is sent.
export function compose(namespace) {
  const fleet = byId("fleet").value.trim();
  const regionOrder = byId("order").value.split(/[\s,]+/).filter(Boolean);
  const allocation = { namespace, multiClusterSetting: { enabled: true } };
  if (fleet) allocation.gameServerSelectors = [{ matchLabels: { "agones.dev/fleet": fleet } }];
  byId("request").value = JSON.stringify(regionOrder.length ? { allocation, regionOrder } : { allocation }, null, 2);
}

export async function explain() {
  try {
    const { placements, keyCluster, warnings = [] } = await call("api/explain", { method: "POST", body: byId("request").value });
    show("plan", warnings.map((warning) => html("p.why.warn", warning)),
      keyCluster && html("p.why.info", `${keyCluster} holds this key, and would be asked first.`), html("ol", placements.map(placement)));
  } catch (error) {
    show("plan", html("p.why.bad", error.message));
  }
}

function placement({ place, cluster, policy, reason }) {
  return html(`li.${place ? "info" : "idle"}`, html("span.place", place || "–"), html("div", html("b", cluster || policy), html("p.quiet", reason)));
}
