// Refusal is an answer from the allocator. Any other error means that there was none.
export class Refusal extends Error {}

export async function call(path, options = {}) {
  let response, body;
  try {
    response = await fetch(path, { ...options, signal: AbortSignal.timeout(8000) });
    body = await response.json();
  } catch (cause) {
    throw new Error("The allocator does not answer. Check that kubectl port-forward still runs.", { cause });
  }
  if (!response.ok) throw new Refusal(body.message);
  return body;
}
