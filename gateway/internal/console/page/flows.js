import { caption, key } from "./charts.js";
import { html, svg } from "./dom.js";
import { count, percent, plural, sum } from "./format.js";

// In the picture's own units, in which a row is 100 high and the whole is 100 wide.
const thickest = 78;
const thinnest = 3;
const postWidth = 1.5;

const endings = [
  { tone: "ok", word: "Where wanted", has: ({ from, to }) => from === to },
  { tone: "info", word: "Elsewhere", has: ({ from, to }) => from && to && from !== to },
  { tone: "bad", word: "No server", has: ({ to }) => !to },
  // A replica of an older release does not say where the requests that it planned were wanted.
  { tone: "idle", word: "Not known", has: ({ from }) => !from },
];

// flows draws each cluster on both sides at the same height, so a level band is a match that went where it was wanted.
export function flows(traffic, policies) {
  const bands = Object.entries(traffic.flows).flatMap(([from, went]) => Object.entries(went).map(([to, n]) => ({ from, to, n })));
  const total = (some) => sum(some.map(({ n }) => n));
  const title = caption("Where matches went", `${plural(total(bands), "request")} in the last minute`);
  if (!bands.length) return [title, html("p.quiet", "No request was routed in the last minute.")];

  const used = new Set(bands.flatMap(({ from, to }) => [from, to]));
  const rows = [...new Set([...policies.map(({ cluster }) => cluster), ...used])].filter((name) => used.has(name)).toSorted((a, b) => !a - !b);
  bands.sort((a, b) => rows.indexOf(a.from) - rows.indexOf(b.from) || rows.indexOf(a.to) - rows.indexOf(b.to));
  const at = (side, name) => bands.filter((band) => band[side] === name);
  const most = Math.max(...rows.flatMap((name) => [total(at("from", name)), total(at("to", name))]));
  const thickness = (some) => sum(some.map(({ n }) => Math.max((thickest * n) / most, thinnest)));
  const top = (side, name) => 100 * rows.indexOf(name) + 50 - thickness(at(side, name)) / 2;
  const edge = (side, band) => top(side, band[side]) + thickness(at(side, band[side]).slice(0, at(side, band[side]).indexOf(band)));
  const tell = ({ from, to, n }) => `${count(n)} wanted in ${from || "an unknown place"} ${to ? `went to ${to}` : "got no server"}`;

  const ribbon = (band) => {
    const [left, right, height] = [edge("from", band), edge("to", band), thickness([band])];
    const d = `M0 ${left}C50 ${left} 50 ${right} 100 ${right}v${height}C50 ${right + height} 50 ${left + height} 0 ${left + height}Z`;
    return svg("path", { class: `band ${endings.find(({ has }) => has(band)).tone}`, d }, svg("title", {}, tell(band)));
  };
  const posts = (side, x) => rows.map((name) => svg("rect", { class: "goal", x, y: top(side, name), width: postWidth, height: thickness(at(side, name)) }));
  const labels = (side, nameless) => html(`ol.${side}`, rows.map((name) => {
    const n = total(at(side, name));
    return html("li", (name || n > 0) && [html("span", name || nameless), html("b", count(n))]);
  }));
  return [
    title,
    html("div.flow",
      html("span.quiet.from", "Wanted in"), html("span"), html("span.quiet", "Went to"),
      labels("from", "Not known"),
      svg("svg", { viewBox: `0 0 100 ${100 * rows.length}`, preserveAspectRatio: "none", role: "img", "aria-label": bands.map(tell).join(". ") },
        bands.map(ribbon), posts("from", 0), posts("to", 100 - postWidth)),
      labels("to", "No server")),
    html("ul.legend", endings.map(({ tone, word, has }) => {
      const n = total(bands.filter(has));
      return (n > 0 || tone === "ok") && key(tone, word, percent(n / total(bands)));
    })),
  ];
}
