"use strict";
// Labels, file names and messages only ever reach the page through textContent.

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const waitingForKey = [];
let apiKey = "";
let info = null;
let turn = Promise.resolve();

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {} });
  if (response.status === 401) {
    byId("status").textContent = apiKey ? "That API key was not accepted." : "This server needs an API key.";
    byId("key-form").hidden = false;
    byId("key").focus();
    await new Promise((resume) => waitingForKey.push(resume));
    return call(path, options);
  }
  const reply = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  if (reply.error) throw new Error(reply.error.message);
  return reply;
}

async function loadInfo() {
  info = await call("info");
  byId("status").textContent =
    `${info.model} with the ${info.detector} detector, ` +
    `rejecting at most ${percent(info.false_alarm_rate)} of images like those it was calibrated on.`;
}

function addRow(table, name, share, text) {
  const row = table.insertRow();
  row.append(Object.assign(document.createElement("th"), { scope: "row", textContent: name }));
  row.insertCell().append(Object.assign(document.createElement("progress"), { value: share, ariaHidden: "true" }));
  row.insertCell().textContent = text;
}

function drawHistogram(svg, reply) {
  const { edges, counts } = info.calibration_histogram;
  const low = Math.min(edges[0], reply.ood_score);
  const high = Math.max(edges.at(-1), reply.ood_score);
  const x = (score) => 4 + (392 * (score - low)) / (high - low);
  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  counts.forEach((count, bin) => {
    const height = (68 * count) / Math.max(...counts);
    add("rect", { x: x(edges[bin]), y: 88 - height, width: 0.9 * (x(edges[bin + 1]) - x(edges[bin])), height });
  });
  for (const [kind, name, score, y] of [["threshold", "threshold", reply.threshold, 101], ["score", "this image", reply.ood_score, 11]]) {
    const anchor = x(score) < 60 ? "start" : x(score) > 340 ? "end" : "middle";
    add("line", { class: kind, x1: x(score), x2: x(score), y1: 15, y2: 90 });
    add("text", { class: kind, x: x(score), y, "text-anchor": anchor }, `${name} ${score.toPrecision(3)}`);
  }
  svg.ariaLabel = `Score ${reply.ood_score.toPrecision(3)}, threshold ${reply.threshold.toPrecision(3)}`;
}

function drawHeatMap(card, { values, box: [left, top, right, bottom] }, shown) {
  const canvas = Object.assign(card.querySelector("canvas"), { width: values[0].length, height: values.length });
  const pixels = values.flat().flatMap((heat) => [255, 40, 0, 190 * heat * heat]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), canvas.width), 0, 0);
  Object.assign(canvas.style, { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) });
  const toggle = card.querySelector(".toggle input");
  toggle.onchange = () => (canvas.hidden = !toggle.checked);
  toggle.checked = shown;
  toggle.onchange();
  toggle.parentElement.hidden = false;
}

function showPrediction(card, reply) {
  const rejected = reply.decision === "reject";
  card.className = reply.decision;
  card.querySelector("h2").textContent = rejected ? "Reject: do not trust the class" : `Accept: ${reply.label}`;
  if (!rejected && "confident" in reply) {
    card.querySelector(".errors").textContent = reply.confident
      ? `Confident: at most ${percent(reply.error_rate)} of such answers on known classes are wrong.`
      : "Not confident: the image looks familiar, but its class may be wrong.";
  }
  card.querySelector(".reason").textContent = `${percent(reply.p_value)} of in-distribution images look at least this strange.`;
  for (const { label, probability } of reply.top) {
    addRow(card.querySelector(".classes"), label, probability, `${(100 * probability).toFixed(1)}%`);
  }
  for (const [name, { percentile }] of Object.entries(reply.parts)) {
    addRow(card.querySelector(".parts"), name, percentile / 100, percentile.toFixed(0));
  }
  drawHistogram(card.querySelector("svg"), reply);
  if (reply.heat_map) drawHeatMap(card, reply.heat_map, rejected);
  card.querySelector(".details").hidden = false;
}

async function judge(file, card) {
  try {
    const reply = await call("explain", { method: "POST", body: file });
    if (info?.bundle !== reply.bundle) await loadInfo();
    showPrediction(card, reply);
  } catch (error) {
    card.className = "failed";
    card.querySelector("h2").textContent = "No prediction";
    card.querySelector(".reason").textContent = error.message;
  }
}

function submit(files) {
  const cards = [...files].map((file) => {
    const card = byId("card").content.firstElementChild.cloneNode(true);
    const image = card.querySelector("img");
    image.onerror = () => (image.hidden = true); // most browsers cannot show HEIC or TIFF
    image.src = URL.createObjectURL(file);
    card.querySelector("figcaption").textContent = file.name;
    turn = turn.then(() => judge(file, card)); // one at a time, so that a dropped folder is not shed as overload
    return card;
  });
  byId("results").prepend(...cards);
}

byId("picker").onchange = ({ target }) => {
  submit(target.files);
  target.value = "";
};
document.onpaste = (event) => submit(event.clipboardData.files);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  submit(event.dataTransfer.files);
};
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  apiKey = byId("key").value.trim();
  byId("key-form").hidden = true;
  byId("picker").focus();
  for (const resume of waitingForKey.splice(0)) resume();
};
loadInfo().catch((error) => (byId("status").textContent = error.message));
