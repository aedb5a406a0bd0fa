export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (part) => (part > 0 && part < 0.005 ? "<1%" : `${Math.round(part * 100)}%`);
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

export function duration(ms) {
  if (ms >= 999.5) return `${Number((ms / 1000).toFixed(1))} s`;
  return `${ms < 10 ? Number(ms.toFixed(1)) : Math.round(ms)} ms`;
}

// words turns NO_SERVER and UntrustedCertificate into "No server" and "Untrusted certificate".
export function words(code) {
  const text = code.replace(/([a-z])([A-Z])/g, "$1 $2").replaceAll("_", " ").toLowerCase();
  return text.charAt(0).toUpperCase() + text.slice(1).replace("agones", "Agones");
}
