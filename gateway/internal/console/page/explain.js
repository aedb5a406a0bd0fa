import { call } from "./api.js";
import { byId, html, show } from "./dom.js";
import { clock } from "./format.js";

const freshMs = 30_000;
const mostOffered = 12;

let namespace = "";
let known = { fleets: [], regions: [], state: "" };
// answer is what is on screen: the request, and the time and the regions' state when it was asked.
let answer;
let edited = false;
let latestQuestion = 0;

const namesIn = (id) => byId(id).value.split(/[\s,]+/).filter(Boolean);
const isRegion = (name) => known.regions.some((region) => region.toLowerCase() === name.toLowerCase());

// compose writes the fields into the request, which is all that is sent. One that was edited by hand is left alone.
function compose() {
  if (!edited) {
    const fleet = byId("fleet").value.trim();
    const regionOrder = namesIn("order");
    const allocation = { namespace, multiClusterSetting: { enabled: true } };
    if (fleet) allocation.gameServerSelectors = [{ matchLabels: { "agones.dev/fleet": fleet } }];
    byId("request").value = JSON.stringify(regionOrder.length ? { allocation, regionOrder } : { allocation }, null, 2);
  }
  showAge();
}

function setEdited(value) {
  edited = byId("fleet").disabled = byId("order").disabled = value;
  byId("edited").hidden = !value;
  compose();
}

function showAge() {
  if (!answer) return;
  const outdated =
    (answer.request !== byId("request").value && "the request has changed") ||
    (answer.state !== known.state && "the regions have changed") ||
    (Date.now() - answer.at > freshMs && "it is over 30 s old");
  byId("plan").classList.toggle("outdated", Boolean(outdated));
  show("asked", outdated
    ? html("p.why.warn", `This answer from ${clock(answer.at)} is out of date: ${outdated}. Press Explain again.`)
    : html("p.quiet", `Answered at ${clock(answer.at)}`));
}

async function explain() {
  const turn = ++latestQuestion;
  const question = { request: byId("request").value, state: known.state };
  answer = undefined;
  byId("plan").ariaBusy = "true";
  show("plan");
  show("asked", html("p.quiet.busy", "Asking…"));
  const parts = await call("api/explain", { method: "POST", body: question.request }).then(plan, (error) => html("p.why.bad", error.message));
  if (turn !== latestQuestion) return;
  answer = { ...question, at: Date.now() };
  byId("plan").ariaBusy = "false";
  show("plan", parts);
  showAge();
}

function plan({ placements, keyCluster, warnings = [] }) {
  const fleet = edited ? "" : byId("fleet").value.trim();
  const toldOfFleet = warnings.some((warning) => /no such Fleet|has reported a Fleet/.test(warning));
  // While a region is silent, the allocator will not say that a Fleet does not exist.
  const unseen = fleet && !known.fleets.includes(fleet) && placements.every(({ place, reason }) => !place || /looks full|down|broken/.test(reason));
  const reword = (reason) => (unseen || (toldOfFleet && known.fleets.length > 0) ? reason.replace("looks full", "has no matching server") : reason);
  return [
    warnings.map((warning) => html("p.why.warn", warning)),
    unseen && !toldOfFleet && html("p.why.warn", `No region that answers has a server of Fleet "${fleet}".`),
    (unseen || toldOfFleet) && offer("fleet", "Fleets", known.fleets),
    warnings.some((warning) => warning.includes("no policy has the region")) && offer("order", "Regions", known.regions),
    keyCluster && html("p.why.info", `${keyCluster} holds this key, and would be asked first.`),
    html("ol", placements.map(({ place, cluster, policy, reason }) =>
      html(`li.${place ? "info" : "idle"}`, html("span.place", place || "–"), html("div", html("b", cluster || policy), html("p.quiet", reword(reason)))))),
  ];
}

function offer(field, title, names) {
  const choice = (name) => {
    const button = html("button", name);
    Object.assign(button, { type: "button", name: field, value: name });
    return button;
  };
  return names.length > 0 && html("p.offer", html("span.quiet", `${title}:`),
    names.slice(0, mostOffered).map((name) => (edited ? html("code", name) : choice(name))),
    names.length > mostOffered && html("span.quiet", `and ${names.length - mostOffered} more`));
}

// choose puts an offered name in place of the first that is wrong, and asks again.
function choose({ target }) {
  if (!target.matches(".offer button") || edited) return;
  const names = target.name === "order" ? namesIn("order") : [];
  const wrong = names.findIndex((name) => !isRegion(name));
  names[wrong < 0 ? names.length : wrong] = target.value;
  byId(target.name).value = [...new Set(names)].join(", ");
  byId("ask").focus();
  compose();
  explain();
}

export function explainIn(name) {
  namespace = name;
  compose();
}

// learn takes the names that exist from the status, and notices when an answer has been overtaken.
export function learn({ policies, fleets }) {
  const distinct = (names) => [...new Set(names)].filter(Boolean).toSorted();
  const stocked = (policy) => policy.fleets.filter(({ ready }) => ready > 0).map(({ fleet }) => fleet).toSorted();
  known = {
    fleets: distinct([...fleets, ...policies.flatMap((policy) => policy.fleets)].map(({ fleet }) => fleet)),
    regions: distinct(policies.map(({ region }) => region)),
    state: JSON.stringify(policies.map((policy) => [policy.policy, policy.ready, policy.priority, policy.weight, stocked(policy)])),
  };
  show("fleets", known.fleets.map((name) => html("option", name)));
  show("region-names", known.regions.map((name) => html("option", name)));
  showAge();
}

for (const id of ["fleet", "order"]) byId(id).addEventListener("input", compose);
byId("request").addEventListener("input", () => setEdited(true));
byId("discard").addEventListener("click", () => {
  setEdited(false);
  byId("fleet").focus();
});
byId("plan").addEventListener("click", choose);
byId("explain").addEventListener("submit", explain);
setInterval(showAge, 1000); // also while the page is paused
