// Talking to the server: the API key, time-outs and retries.

const byId = (id) => document.getElementById(id);
const sleep = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));
const waitingForKey = [];
let apiKey = "";

/** The server may well answer later. */
class Unavailable extends Error {
  constructor(message, retrySeconds = 1) {
    super(message);
    this.retrySeconds = retrySeconds;
  }
}

function keyHeader() {
  // A header holds bytes, and the server compares the key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(apiKey));
  return apiKey ? { Authorization: `Bearer ${bytes}` } : {};
}

function askForKey() {
  const hint = /[^!-~]|["']/.test(apiKey) ? " It has a quote mark, a space or an unusual character: was that copied too?" : "";
  byId("status").textContent = apiKey ? `That API key was not accepted.${hint}` : "This server needs an API key.";
  byId("key-form").hidden = false;
  byId("key").focus();
  return new Promise((resume) => waitingForKey.push(resume));
}

async function call(path, seconds, options = {}) {
  const sentKey = apiKey;
  let response, text;
  try {
    response = await fetch(path, { ...options, headers: keyHeader(), signal: AbortSignal.timeout(1000 * seconds) });
    text = await response.text();
  } catch (error) {
    if (error.name === "TimeoutError") throw new Unavailable(`The server gave no answer in ${Math.round(seconds)} seconds.`, Infinity);
    throw new Unavailable("The server cannot be reached. Is it still running?");
  }
  if (response.status === 401) {
    if (sentKey === apiKey) await askForKey();
    return call(path, seconds, options);
  }
  const reply = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (response.ok && reply) return reply;
  const message = reply?.error?.message ?? `The server answered with status ${response.status}.`;
  if (response.status < 500) throw new Error(message);
  throw new Unavailable(message, Number(response.headers.get("Retry-After")) || 1);
}

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  apiKey = byId("key").value.trim().replaceAll(/\p{Cc}/gu, "");
  byId("key").value = "";
  byId("key-form").hidden = true;
  byId("status").textContent = "Checking the key…";
  byId("picker").focus();
  for (const resume of waitingForKey.splice(0)) resume();
};
