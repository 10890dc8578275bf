// Answering. The page shows an answer only once the server has saved it, and actions run one after another.

const answers = new Map(); // by row
const steps = []; // to undo
const zoom = byId("zoom");
let shown, zoomed;
let skipped = [];
let lastAction = Promise.resolve();

const allCards = () => cardsIn(byId("groups"));
const unanswered = () => allCards().filter((card) => !answers.has(rowOf(card)));

async function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(addressOf(path), options).catch(() => null);
  if (!response || response.status === 403) throw new Error("The review has ended, so that was not saved. Start it again.");
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.problem ?? `That failed, with status ${response.status}.`);
  return reply;
}

function inTurn(action) {
  const complain = (text) => (byId("problem").textContent = zoom.querySelector(".problem").textContent = text);
  lastAction = lastAction.then(action).then(() => complain(""), (error) => complain(error.message));
}

function showAnswers() {
  for (const card of allCards()) drawAnswer(card, answers.get(rowOf(card)));
  byId("undo").disabled = !steps.length;
  byId("rest-yes").textContent = allCards().length && !unanswered().length ? "Next screen" : "The rest belong";
}

/** `changes` are pairs of a row and its answer, or undefined for none. */
async function save(changes) {
  const tally = await post("answers", changes.map(([row, answer]) => ({ row, belongs: null, ...answer })));
  for (const [row, answer] of changes) answer ? answers.set(row, answer) : answers.delete(row);
  drawTally(tally, shown.classes);
}

async function answer(cards, belongs, label) {
  const before = cards.map((card) => [rowOf(card), answers.get(rowOf(card))]);
  const groupName = (card) => (belongs ? "" : card.closest("section").querySelector("input").value);
  const own = (card) => (belongs === null ? undefined : { belongs, label: (label ?? groupName(card)).trim() });
  await save(cards.map((card) => [rowOf(card), own(card)]));
  steps.push({ shown, skipped, before });
  showAnswers();
}

function show(screen) {
  shown = screen;
  drawScreen(screen);
  showAnswers();
  scrollTo(0, 0);
  allCards().length ? focusOn(allCards()[0]) : byId("finish").focus();
}

async function nextScreen() {
  const screen = await post("screen", skipped);
  show(screen);
  drawTally(screen.tally, screen.classes);
}

/** With null for `belongs`, they are not asked about again until the page is loaded anew. */
function answerTheRest(belongs) {
  const asked = shown;
  inTurn(async () => {
    if (shown !== asked || !allCards().length) return; // a double click must not answer a screen that nobody saw
    const rest = unanswered();
    await answer(rest, belongs);
    if (belongs === null) skipped = [...skipped, ...rest.map(rowOf)];
    await nextScreen();
  });
}

async function undo() {
  const step = steps.at(-1);
  if (!step) return;
  await save(step.before);
  steps.pop();
  skipped = step.skipped;
  step.shown === shown ? showAnswers() : show(step.shown);
  focusOn(allCards().find((card) => rowOf(card) === step.before[0]?.[0]));
}

async function finish() {
  drawResult("Working…");
  byId("result").showModal();
  await post("finish", {}).then(
    ({ path, lines }) => drawResult(`The new bundle is in ${path}`, lines),
    (error) => drawResult("No bundle was written", [["Why", error.message]]),
  );
}

function openZoom(card) {
  zoomed = card;
  zoom.querySelector("img").src = `${addressOf(`images/${rowOf(card)}`)}&zoomed=true`;
  zoom.querySelector(".name").textContent = `${card.dataset.name} · ${card.querySelector(".nearest").textContent}`;
  zoom.querySelector("input").value = answers.get(rowOf(card))?.label ?? "";
  zoom.showModal();
}

function answerZoomed(belongs) {
  inTurn(() => answer([zoomed], belongs, zoom.querySelector("input").value || undefined).then(() => zoom.close()));
}

function pressOnCard(card, { key, shiftKey }) {
  const letter = key.toLowerCase();
  const group = card.closest("section");
  if (letter === "y" || letter === "n") {
    const cards = shiftKey ? cardsIn(group) : [card];
    inTurn(() => answer(cards, letter === "y"));
    const next = cardBeside(cards.at(-1), "ArrowRight");
    next ? focusOn(next) : byId("rest-yes").focus();
  } else if (letter === "z") openZoom(card);
  else if (letter === "l") group.querySelector("input").focus();
  else if (key.startsWith("Arrow")) focusOn(cardBeside(card, key));
  else return false;
  return true;
}

/** Returns whether the key meant something. */
function press(event) {
  const letter = event.key.toLowerCase();
  const card = event.target.closest("li");
  if (zoom.open) {
    if (letter === "y" || letter === "n") answerZoomed(letter === "y");
    else if (letter === "z") zoom.close();
    else return false;
  } else if (letter === "u") inTurn(undo);
  else if (letter === "r") event.repeat || answerTheRest(!event.shiftKey);
  else if (card) return pressOnCard(card, event);
  else if (event.key.startsWith("Arrow")) focusOn(unanswered()[0] ?? allCards().at(-1));
  else return false;
  return true;
}

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("result").open) return;
  if (!event.target.matches("input")) return void (press(event) && event.preventDefault());
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (zoom.open) answerZoomed(shown.classes.includes(event.target.value.trim()));
  else focusOn(unanswered()[0] ?? allCards().at(-1));
};

byId("groups").onclick = ({ target }) => {
  const [button, card] = [target.closest("button"), target.closest("li")];
  if (!button) return;
  const cards = card ? [card] : cardsIn(target.closest("section"));
  if (button.matches(".zoom")) openZoom(card);
  else if (button.matches(".picture")) inTurn(() => answer(cards, card.dataset.answer === "no" ? null : false));
  else inTurn(() => answer(cards, button.matches(".yes")));
};
byId("groups").onchange = ({ target }) => {
  const group = target.closest("section");
  inTurn(() => answer(cardsIn(group).filter((card) => card.dataset.answer === "no"), false));
};
zoom.querySelector(".yes").onclick = () => answerZoomed(true);
zoom.querySelector(".no").onclick = () => answerZoomed(false);
zoom.onclose = () => focusOn(zoomed);
byId("rest-yes").onclick = ({ detail }) => detail > 1 || answerTheRest(true);
byId("rest-no").onclick = ({ detail }) => detail > 1 || answerTheRest(false);
byId("skip").onclick = () => answerTheRest(null);
byId("undo").onclick = () => inTurn(undo);
byId("finish").onclick = () => inTurn(finish);
inTurn(nextScreen);
