// One image's result. Labels, file names and messages only ever reach the page through textContent.

const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const wholePercent = (share) => `${Math.min(99, Math.floor(100 * share))}%`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const HOT = 0.5;

function say(card, selector, text) {
  card.querySelector(selector).textContent = text;
}

function reasonFor(reply, { edges }) {
  if (reply.decision === "accept") {
    if (reply.p_value > 0.2) return "It looks like the images that this model knows.";
    return `It is a little unusual, but within the limit: stranger than ${wholePercent(1 - reply.p_value)} of the known images.`;
  }
  const others = reply.ood_score > edges.at(-1) ? "every one" : wholePercent(1 - reply.p_value);
  const likeness = reply.resembles ? ` It resembles “${reply.resembles}”, which was taught as unknown.` : "";
  return `It is stranger than ${others} of the known images, so do not trust the classifier's guess, “${reply.label}”.${likeness}`;
}

function addRow(table, name, ...cells) {
  const row = table.insertRow();
  row.append(element("th", { scope: "row" }));
  row.firstChild.append(...name);
  for (const cell of cells) row.insertCell().append(cell);
  return row;
}

function listParts(table, parts) {
  const strongestFirst = Object.entries(parts).sort(([, a], [, b]) => b.percentile - a.percentile);
  for (const [name, { percentile, meaning }] of strongestFirst) {
    const verdict = percentile < 90 ? "no" : `yes, more than ${wholePercent(percentile / 100)} of them`;
    const row = addRow(table, [`${meaning} `, element("small", { textContent: `(${name})` })], verdict);
    row.lastChild.classList.toggle("unusual", percentile >= 90);
  }
}

function drawHistogram(svg, reply, { edges, counts }) {
  const [width, top, bottom] = [340, 18, 96];
  const least = Math.min(edges[0], reply.ood_score);
  const score = Math.min(reply.ood_score, 3 * edges.at(-1) - 2 * edges[0]); // further out would squash the bars
  const most = Math.max(edges.at(-1), score, reply.threshold);
  const x = (value) => 10 + ((width - 20) * (value - least)) / (most - least);
  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  const anchorAt = (at) => (at < 50 ? "start" : at > width - 50 ? "end" : "middle");
  const [limit, own] = [x(reply.threshold), x(score)];
  const beyond = score < reply.ood_score ? " →" : "";

  add("rect", { class: "accepted", x: 0, y: top, width: limit, height: bottom - top });
  add("rect", { class: "rejected", x: limit, y: top, width: width - limit, height: bottom - top });
  counts.forEach((count, bin) => {
    const height = ((bottom - top - 4) * count) / Math.max(...counts);
    add("rect", { x: x(edges[bin]), y: bottom - height, width: 0.9 * (x(edges[bin + 1]) - x(edges[bin])), height });
  });
  add("line", { x1: 0, x2: width, y1: bottom, y2: bottom });
  add("line", { x1: limit, x2: limit, y1: top, y2: bottom + 4 });
  add("text", { x: limit, y: bottom + 15, "text-anchor": anchorAt(limit) }, `limit ${reply.threshold.toPrecision(3)}`);
  add("line", { class: "score", x1: own, x2: own, y1: top - 3, y2: bottom });
  add("text", { class: "score", x: own, y: 11, "text-anchor": anchorAt(own) }, `this image ${reply.ood_score.toPrecision(3)}${beyond}`);
  add("text", { class: "accepted", x: 0, y: bottom + 31 }, "← ordinary: accepted");
  add("text", { class: "rejected", x: width, y: bottom + 31, "text-anchor": "end" }, "strange: rejected →");
  svg.ariaLabel = `Score ${reply.ood_score.toPrecision(3)}, rejected from ${reply.threshold.toPrecision(3)} up`;
}

function drawHeatMap(card, { values, calibrated, strange_all_over }, rejected) {
  if (strange_all_over) say(card, ".place", "It is strange all over: no one place stands out.");
  if (!values.flat().some((heat) => heat >= HOT)) return;
  const canvas = Object.assign(card.querySelector("canvas"), { width: values[0].length, height: values.length });
  const opacity = (heat) => Math.min(170, 500 * (heat - 0.7 * HOT));
  const pixels = values.flat().flatMap((heat) => [255, 40, 0, opacity(heat)]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), canvas.width), 0, 0);
  const toggle = card.querySelector(".toggle input");
  toggle.onchange = () => (canvas.hidden = !toggle.checked);
  toggle.checked = rejected && calibrated;
  toggle.onchange();
  toggle.parentElement.hidden = false;
}

function showPrediction(card, reply, histogram) {
  const rejected = reply.decision === "reject";
  const unsure = !rejected && reply.confident === false;
  card.className = unsure ? "accept unsure" : reply.decision;
  say(card, "h2", rejected ? "Reject: unfamiliar image" : `${unsure ? "Accept, but unsure" : "Accept"}: ${reply.label}`);
  say(card, ".reason", reasonFor(reply, histogram));
  if (!rejected && "confident" in reply) {
    const promise = `Confident: at most ${percent(reply.error_rate)} of such answers on known classes are wrong.`;
    say(card, ".errors", reply.confident ? promise : "Not confident: its class may still be wrong.");
  }
  card.querySelector("img").src = reply.preview;
  for (const { label, probability } of reply.top) {
    const bar = element("progress", { value: probability, ariaHidden: "true" });
    addRow(card.querySelector(".classes"), [label], bar, `${(100 * probability).toFixed(1)}%`);
  }
  listParts(card.querySelector(".parts"), reply.parts);
  drawHistogram(card.querySelector("svg"), reply, histogram);
  if (reply.heat_map) drawHeatMap(card, reply.heat_map, rejected);
  card.querySelector("figure").hidden = card.querySelector("details").hidden = false;
}
