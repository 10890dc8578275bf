// The header, and the images from choosing them to counting their results.

const INFO_SECONDS = 5; // between looks at the server, and for each to answer
const PATIENCE_SECONDS = 4; // for which an image is sent again by itself
const SLOWEST_BYTES_A_SECOND = 50_000;
const CLUTTER = /^\.|^(thumbs\.db|desktop\.ini)$|\.(json|xmp|aae)$/i;
const unanswered = new Set(); // the retry buttons of images that the server was not there for
let info = null;
let serverIsDown = false;
let turn = Promise.resolve();

async function loadInfo() {
  const earlier = info;
  info = await call("info", INFO_SECONDS);
  if (info.bundle !== earlier?.bundle) {
    say(byId("classes"), "summary", `The ${info.classes} classes that it knows`);
    say(byId("classes"), "p", info.labels.join(" · "));
    byId("classes").hidden = false;
  }
  showStatus(
    `Classifies an image with ${info.model}, and rejects it if it is unlike the known images that the gate was set ` +
      `up with. At most ${percent(info.false_alarm_rate)} of familiar images are rejected by mistake.`,
  );
  serverIsDown = false;
}

function showStatus(text) {
  if (byId("status").textContent !== text) byId("status").textContent = text; // or a screen reader would repeat it
}

async function watchServer() {
  for (;;) {
    try {
      const wasDown = serverIsDown;
      await loadInfo();
      if (wasDown) for (const button of [...unanswered]) button.click();
    } catch (error) {
      serverIsDown = true;
      showStatus(`${error.message} This page keeps trying.`);
    }
    await sleep(serverIsDown ? 1 : INFO_SECONDS);
  }
}

async function explain(file) {
  if (!file) throw new Error("This folder holds no file that can be read.");
  if (!info) await loadInfo();
  const { max_bytes, timeout } = info.limits;
  if (file.size > max_bytes) throw new Error(`The file is over the limit of ${max_bytes.toLocaleString("en")} bytes.`);
  const body = await file.arrayBuffer().catch(() => Promise.reject(new Error("The file cannot be read.")));
  const seconds = 2 * timeout + file.size / SLOWEST_BYTES_A_SECOND;
  const reply = await call("explain?preview=true", seconds, { method: "POST", body });
  if (info.bundle !== reply.bundle) await loadInfo();
  return reply;
}

async function explainPatiently(file) {
  for (let waited = 0; ; ) {
    try {
      return await explain(file);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      waited += error.retrySeconds;
      serverIsDown ||= waited > PATIENCE_SECONDS; // so that the images behind this one do not each wait as long
      if (serverIsDown) throw error;
      await sleep(error.retrySeconds);
    }
  }
}

async function judge(file, card) {
  try {
    showPrediction(card, await explainPatiently(file), info.calibration_histogram);
  } catch (error) {
    card.className = "failed";
    say(card, "h2", "No prediction");
    say(card, ".reason", error.message);
    const button = card.querySelector("button");
    button.hidden = !(error instanceof Unavailable);
    if (!button.hidden) unanswered.add(button);
  }
  summarise();
}

function enqueue(file, card) {
  const button = Object.assign(card.querySelector("button"), { hidden: true, onclick: () => enqueue(file, card) });
  unanswered.delete(button);
  card.className = "waiting";
  say(card, "h2", "Waiting…");
  say(card, ".reason", "");
  summarise();
  turn = turn.then(() => judge(file, card)); // one at a time, so that a large folder is not shed as overload
}

function summarise() {
  const words = { accept: "accepted", reject: "rejected", failed: "with no prediction", waiting: "waiting" };
  const results = byId("results");
  const counts = Object.entries(words).map(([kind, word]) => [results.getElementsByClassName(kind).length, word]);
  const shown = counts.filter(([count]) => count).map((pair) => pair.join(" "));
  byId("summary").textContent = `${results.children.length} images: ${shown.join(", ")}`;
  byId("summary").hidden = results.children.length < 2;
}

/** Takes pairs of a name and a file, which is null for an empty folder. */
function submit(files) {
  const cards = files.map(() => byId("card").content.firstElementChild.cloneNode(true));
  byId("results").prepend(...cards);
  files.forEach(([name, file], index) => {
    say(cards[index], ".name", name);
    enqueue(file, cards[index]);
  });
  if (files.length === 1) cards[0].querySelector("details").open = matchMedia("(min-width: 42rem)").matches;
  cards[0]?.querySelector("header").scrollIntoView({ block: "nearest" });
}

async function* filesUnder(entry) {
  if (entry.isFile) {
    yield [entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))];
    return;
  }
  const reader = entry.createReader();
  for (;;) {
    const some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!some.length) return;
    for (const child of some) if (!CLUTTER.test(child.name)) yield* filesUnder(child);
  }
}

async function handedOver(transfer) {
  // The browser empties the list once the event has passed, so all of it is taken before the first wait.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const given = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const files = [];
  for (const [entry, file] of given) {
    if (!entry?.isDirectory) {
      files.push([file.name, file]);
      continue;
    }
    const inside = await Array.fromAsync(filesUnder(entry)).catch(() => []);
    files.push(...(inside.length ? inside.sort(([a], [b]) => a.localeCompare(b)) : [[entry.name, null]]));
  }
  submit(files);
}

byId("picker").onchange = ({ target }) => {
  submit([...target.files].map((file) => [file.name, file]));
  target.value = "";
};
document.onpaste = (event) => void handedOver(event.clipboardData);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  handedOver(event.dataTransfer);
};
watchServer();
