import { byId, html } from "./dom.js";

const quote = (word) => (/^\w[\w.:/@-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// --context reads its value as CSV.
const asOneValue = (name) => (/[",\r\n]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name);

// guessContexts takes contexts to be named after their clusters, since an allocator cannot see the operator's kubeconfig.
// An allocator without a cluster name calls itself "local".
export const guessContexts = ({ cluster, policies }) =>
  [...new Set([cluster !== "local" && cluster, ...policies.map((policy) => policy.cluster)])].filter(Boolean);

const typedContexts = () => byId("contexts").value.split(/[\s,]+/).filter(Boolean);

// command is safe to paste into a shell, whatever the clusters and contexts are called.
export function command(verb, namespace, cluster, status) {
  const typed = typedContexts();
  const contexts = (typed.length ? typed : guessContexts(status)).map((name) => `--context ${quote(asOneValue(name))}`);
  const options = [`-n ${quote(namespace)}`, ...contexts];
  const words = cluster.startsWith("-") ? [...options, "--", quote(cluster)] : [quote(cluster), ...options];
  const purpose = verb === "drain" ? "To keep new matches away from " : "To send new matches again to ";
  return offer(purpose, cluster, `${verb} ${cluster}`, [`billet ${verb}`, ...words]);
}

// editCommand opens this region's copy of a policy. Typed contexts do not say which is this region's, unless one has its name.
export function editCommand(namespace, policy, { cluster }) {
  const typed = typedContexts();
  const named = cluster !== "local" && (!typed.length || typed.includes(cluster));
  const parts = ["kubectl edit gsap", quote(policy), `-n ${quote(namespace)}`, `--context ${named ? quote(cluster) : "THIS_REGION"}`];
  return offer("To correct this region’s allocationEndpoints for ", policy, `edit ${policy}`, parts);
}

function offer(purpose, name, action, parts) {
  const text = parts.map((part, i) => [i > 0 && " ", html("span", part)]); // a line breaks between parts
  const button = html("button.copy", "Copy");
  button.setAttribute("aria-label", `Copy the command to ${action}`);
  return html("li", html("p.quiet", purpose, html("b", name), ":"), html("div.run", html("code.command", text), button));
}

// copy also selects the command, which is all that it can do if the browser keeps its clipboard shut.
export async function copy({ target }) {
  if (!target.matches("button.copy")) return;
  const code = target.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    byId("copied").textContent = "Copied the command.";
  } catch {
    byId("copied").textContent = "The command is selected: press Ctrl+C or ⌘C to copy it.";
  }
  target.addEventListener("blur", () => (byId("copied").textContent = ""), { once: true });
}

// rememberContexts keeps what the operator types in this browser, unless its storage is switched off.
export function rememberContexts() {
  try {
    byId("contexts").value = localStorage.getItem("contexts") ?? "";
    byId("contexts").addEventListener("input", ({ target }) => localStorage.setItem("contexts", target.value));
  } catch {
    // The field then lasts as long as the page.
  }
}
