// Steps through a reply round by round. Every text of the model's is set through textContent.
"use strict";

const PLAY_INTERVAL_MS = 1200;
const byId = (id) => document.getElementById(id);
const slider = byId("slider");
const records = new Map(); // by article, read when first needed
let reply = null; // the article that is being stepped through
let current = 0;
let player = 0;

function recordOf(article) {
  if (!records.has(article)) {
    const record = JSON.parse(article.querySelector("script").textContent);
    const elements = article.querySelectorAll(".reply [data-t]");
    record.parts = Array.from(elements, (element) => ({ element, token: +element.dataset.t }));
    records.set(article, record);
  }
  return records.get(article);
}

function showRound(article, number) {
  if (reply && reply !== article) showWhole();
  const { sentences, rounds, tokens } = recordOf(article);
  reply = article;
  current = Math.max(0, Math.min(number, rounds.length - 1));
  const [first, told, guesses] = rounds[current];
  const end = rounds[current + 1]?.[0] ?? tokens.length;
  ["outcome", "reason", "times"].forEach((id, at) => (byId(id).textContent = sentences[told[at]]));
  byId("round").textContent = `Round ${current + 1} of ${rounds.length}`;
  slider.max = rounds.length - 1;
  slider.value = current;
  showColumns(guesses, tokens.slice(first, end));
  article.classList.add("stepped");
  showDock(true);
  const newest = reveal(first, end);
  newest?.closest("details")?.setAttribute("open", "");
  (newest ?? article.querySelector(".model")).scrollIntoView({ block: "nearest" });
}

// Shows the text up to the token `end`, marks that from `first` on, and returns its last element.
function reveal(first, end) {
  let newest = null;
  for (const part of recordOf(reply).parts) {
    const state = part.token >= end ? "later" : part.token >= first ? "now" : "";
    if (state !== (part.state ?? "")) {
      part.element.toggleAttribute("hidden", state === "later");
      part.element.classList.toggle("now", state === "now");
      part.state = state;
    }
    if (state !== "later" && part.element.localName === "span") newest = part.element;
  }
  return newest;
}

function showColumns(guesses, tokens) {
  const columns = [];
  for (let at = 0; at < Math.max(guesses.length, tokens.length); at++) {
    const column = byId("column").content.firstElementChild.cloneNode(true);
    const [caption, guess, , token, share] = column.children;
    if (guesses[at]) {
      [guess.textContent, column.dataset.outcome, caption.textContent] = guesses[at];
    }
    if (tokens[at]) {
      [token.textContent, column.dataset.origin, share.textContent] = tokens[at];
      token.title = tipFor(tokens[at]);
    }
    columns.push(column);
  }
  byId("columns").replaceChildren(...columns);
}

function tipFor([, origin, , likeliest]) {
  const meaning = document.querySelector(`.key .${origin}`).title;
  return `${meaning}\nThe target's likeliest tokens: ${likeliest}`;
}

function showWhole() {
  setPlaying(false);
  reveal(Infinity, Infinity);
  reply.classList.remove("stepped");
  showDock(false);
  reply = null;
}

function showDock(isShown) {
  byId("dock").hidden = !isShown;
  document.documentElement.classList.toggle("stepping", isShown);
}

function setPlaying(isPlaying) {
  clearInterval(player);
  player = isPlaying ? setInterval(advance, PLAY_INTERVAL_MS) : 0;
  byId("play").setAttribute("aria-pressed", isPlaying);
}

function advance() {
  showRound(reply, current + 1);
  if (current === +slider.max) setPlaying(false);
}

const ACTIONS = {
  first: () => showRound(reply, 0),
  earlier: () => showRound(reply, current - 1),
  later: () => showRound(reply, current + 1),
  last: () => showRound(reply, Infinity),
  play() {
    if (!player && current === +slider.max) showRound(reply, 0);
    setPlaying(!player);
  },
  close() {
    const button = reply.querySelector(".step");
    showWhole();
    button.focus();
  },
};
const KEYS = {
  Home: "first",
  ArrowLeft: "earlier",
  PageUp: "earlier",
  ArrowRight: "later",
  PageDown: "later",
  End: "last",
  Escape: "close",
};

// The token under the pointer. A link keeps its own tip and click.
function tokenAt({ target }) {
  const span = target.closest("a") ? null : target.closest(".reply span[data-t]:not(.maths)");
  return span && { span, article: span.closest("article"), index: +span.dataset.t };
}

document.addEventListener("mouseover", (event) => {
  const token = tokenAt(event);
  if (token) token.span.title ||= tipFor(recordOf(token.article).tokens[token.index]);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const token = tokenAt(event);
  if (button?.matches(".step")) {
    showRound(button.closest("article"), 0);
    byId("later").focus({ preventScroll: true });
  } else if (button) {
    ACTIONS[button.id]();
  } else if (token && reply === token.article && getSelection().isCollapsed) {
    showRound(reply, recordOf(reply).rounds.findLastIndex(([first]) => first <= token.index));
  }
});
document.addEventListener("keydown", (event) => {
  if (reply && event.key in KEYS && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    ACTIONS[KEYS[event.key]]();
  }
});
slider.addEventListener("input", () => showRound(reply, +slider.value));
document.documentElement.classList.add("scripted");
