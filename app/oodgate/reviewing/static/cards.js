// Drawing a screen. File names, classes and labels only ever reach the page through textContent and value.

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const cardsIn = (parent) => [...parent.querySelectorAll("li")];
const rowOf = (card) => Number(card.dataset.row);
const addressOf = (path) => `${path}${location.search}`; // which holds the token
const focusOn = (card) => card?.querySelector(".picture").focus();
const MOST_CLASSES_NAMED = 12;
const LEAST_GROUP = 3; // a pair only stands side by side among the others

function newCard({ row, name, nearest, cause }) {
  const card = fromTemplate("card");
  Object.assign(card.dataset, { row, name });
  const image = Object.assign(card.querySelector("img"), { src: addressOf(`images/${row}`), alt: name });
  image.onerror = () => (card.querySelector(".cause").textContent = "The file is gone");
  card.querySelector(".cause").textContent = cause;
  Object.assign(card.querySelector(".nearest"), { textContent: `Nearest: ${nearest}`, title: nearest });
  return card;
}

function newGroup(title, images) {
  const group = fromTemplate("group");
  group.querySelector("h2").textContent = title;
  group.querySelector("ul").append(...images.map(newCard));
  return group;
}

function drawScreen({ groups, classes, action, advice, enough }) {
  const alike = groups.filter((group) => group.length >= LEAST_GROUP).map((group) => newGroup(`${group.length} alike`, group));
  const others = groups.filter((group) => group.length < LEAST_GROUP).flat();
  byId("groups").replaceChildren(...alike, ...(others.length ? [newGroup("Others", others)] : []));
  const more = classes.length > MOST_CLASSES_NAMED ? ` and ${classes.length - MOST_CLASSES_NAMED} more` : "";
  const named = classes.slice(0, MOST_CLASSES_NAMED).join(", ");
  byId("classes").textContent = `Click each that the gate should reject. The known classes are ${named}${more}.`;
  byId("advice").textContent = enough ? `${advice} Press ${action}.` : advice;
  Object.assign(byId("finish"), { textContent: action, hidden: false, className: enough ? "main" : "" });
  for (const id of ["skip", "rest-no", "rest-yes"]) byId(id).disabled = !groups.length;
}

function drawAnswer(card, answer) {
  if (answer) card.dataset.answer = answer.belongs ? "yes" : "no";
  else delete card.dataset.answer;
  const verdict = answer?.belongs ? `✓ ${answer.label || "Belongs"}` : `✗ ${answer?.label || "Unknown"}`;
  card.querySelector(".verdict").textContent = answer ? verdict : "";
}

function drawTally({ answered, found, kinds }, classes) {
  const options = (names) => names.map((value) => element("option", { value }));
  byId("tally").textContent = `${found} found in ${answered} ${answered === 1 ? "answer" : "answers"}`;
  byId("kinds").replaceChildren(...options(kinds));
  byId("labels").replaceChildren(...options([...kinds, ...classes]));
}

function drawResult(title, lines = []) {
  byId("result-title").textContent = title;
  const pairs = lines.flatMap(([name, text]) => [element("dt", { textContent: name }), element("dd", { textContent: text })]);
  byId("result").querySelector("dl").replaceChildren(...pairs);
}

/** The card that an arrow key leads to. Up and down go by where the cards lie, since groups wrap. */
function cardBeside(card, key) {
  const cards = cardsIn(byId("groups"));
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (sideways) return cards[cards.indexOf(card) + sideways];
  const own = card.getBoundingClientRect();
  const ahead = (other) => (key === "ArrowDown" ? 1 : -1) * (other.getBoundingClientRect().y - own.y);
  const distance = (other) => 3 * ahead(other) + Math.abs(other.getBoundingClientRect().x - own.x);
  return cards.filter((other) => ahead(other) > own.height / 2).sort((a, b) => distance(a) - distance(b))[0];
}
