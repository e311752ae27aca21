// Asks the server what to show, and sends answers. Users' text is only ever set as textContent.
"use strict";

const POLL = { waiting: 200, otherwise: 1500 }; // milliseconds
const SETTLE = 300; // milliseconds after an answer, in which a second press is taken for a bounce
const SPEEDS = [1, 2, 4, 0.25, 0.5];
const OFFLINE =
  "The server does not answer. Every answer that it confirmed is kept. " +
  "If it was started again, open the new address that it printed.";

const $ = (id) => document.getElementById(id);
const key = new URLSearchParams(location.search).get("key");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ key, ...query })}`;
const fields = [...$("answers").querySelectorAll("input")];
const stage = new Stage($("stage"), address, (share) => {
  $("position").value = share;
  label("pause", stage.paused ? "Play" : "Pause");
});
const bestStage = new Stage($("best"), address, () =>
  label("watch", bestStage.paused ? "Watch" : "Pause"),
);

let rater = sessionStorage.getItem("rater"); // by tab, so that two people can share a browser
let view = null; // what the server last said
let question = null; // the one on show. It never changes unless the rater acts
let revisit = null; // the id of an answered question that Undo went back to
let bestShown = null;
let actions = 0; // counts the rater's, so that a reply from before the last one is dropped
let busy = false;
let speed = 0;
let timer;

// Text that is set again would be read out again, and lose its selection.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function label(button, text) {
  write($(button).firstElementChild, text);
}

function notify(text, isError = false) {
  $("notice").textContent = text;
  $("notice").classList.toggle("error", isError);
}

async function call(path, { query, body }) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const options = body && { ...post, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  $("offline").hidden = Boolean(reply);
  write($("offline"), reply ? "" : OFFLINE);
  if (!reply || !response.ok) throw new Error(reply?.error ?? "the server does not answer");
  return reply;
}

const fetchView = (name, id) => call("view", { query: { rater: name, revisit: id ?? "" } });

// `next` may take the place of the question on show only if `replace` is set.
async function show(next, replace) {
  const action = actions;
  if (replace || (!question && next.question)) {
    const shown = next.question;
    const reveal = shown && (await loadClips(shown));
    if (action !== actions) return;
    showQuestion(shown, reveal);
  }
  view = next;
  showFigures();
  showButtons();
  showBest(next.best);
}

async function loadClips(shown) {
  try {
    return await stage.load(shown);
  } catch (error) {
    shown.whyNoVideo = error.message;
    return () => stage.clear();
  }
}

function showQuestion(shown, reveal) {
  question = shown;
  $("question").hidden = !shown;
  $("question").dataset.id = shown?.id ?? "";
  $("waiting").hidden = Boolean(shown);
  if (!shown) {
    stage.clear();
    bestStage.replay();
    return;
  }
  reveal();
  stage.play();
  bestStage.holdLastFrame(); // a third moving picture would distract
  $("position").hidden = !stage.hasVideo;
  $("revisit").hidden = !revisit;
  $("given").textContent = shown.given;
  $("no-video").hidden = !shown.whyNoVideo;
  $("no-video").open = !$("stage").hasChildNodes();
  $("why-no-video").textContent = shown.whyNoVideo;
  $("answers").reset();
  fields[0]?.focus({ preventScroll: true });
}

function showFigures() {
  const { budget, answered } = view;
  write($("rater"), rater);
  const left = `${budget - answered} of ${budget} left`;
  write($("budget"), budget ? left : `${answered} answered`);
  Object.assign($("spent"), { hidden: !budget, max: budget ?? 1, value: answered });
  $("failure").hidden = !view.failure;
  write($("cause"), view.failure ? `The cause: ${view.failure}` : "");
  const [headline, detail] = waitingText();
  write($("headline"), headline);
  write($("detail"), detail);
  $("waiting").classList.toggle("working", Boolean(view.waitingFor) && !view.failure);
  document.body.classList.toggle("over", !question && !view.waitingFor);
}

function waitingText() {
  const goesOn = "The next question comes up by itself.";
  if (view.waitingFor === "clips") return ["Making the clips", goesOn];
  if (view.failure) return ["No question for now", "There are more once the trainer runs again."];
  if (view.waitingFor) {
    return ["Learning from the answers", `This is iteration ${view.iteration + 1}. ${goesOn}`];
  }
  return ["That was all. Thank you!", `You gave ${view.yours} of the answers, and the run is over.`];
}

// Not `disabled`, which would take the focus from someone who uses the keyboard.
function showButtons() {
  const allow = (button, may) => button.setAttribute("aria-disabled", !may);
  for (const button of [...$("answers").querySelectorAll("button"), $("unsure")]) {
    allow(button, question && !busy);
  }
  allow($("undo"), view?.undo && !busy);
  allow($("keep"), revisit && !busy);
  for (const id of ["pause", "replay", "speed"]) $(id).hidden = !stage.hasVideo;
  $("unsure").hidden = !question;
  $("watch").hidden = !bestStage.hasVideo;
}

async function showBest(best) {
  if (!best || best.iteration === bestShown) return;
  bestShown = best.iteration;
  const reveal = await bestStage.load(best).catch(() => null);
  if (!reveal || best.iteration !== bestShown) return;
  reveal();
  $("best-caption").textContent = `From iteration ${best.iteration}, without its exploring noise.`;
  if (question) bestStage.holdLastFrame();
  else bestStage.play();
  showButtons();
}

// One action at a time. If `work` fails, the question stays, and the rater is told.
async function act(failed, work, settle = 0) {
  if (busy) return;
  busy = true;
  actions += 1;
  showButtons();
  const settled = new Promise((resolve) => setTimeout(resolve, settle));
  try {
    await show(await work(), true);
    await settled;
  } catch (error) {
    notify(`${failed}: ${error.message}.`, true);
  }
  busy = false;
  showButtons();
  pollAfter(POLL.waiting);
}

function answer(value, words) {
  if (!question) return;
  const body = { rater, id: question.id, answer: value, correct: Boolean(revisit) };
  const send = async () => {
    const reply = await call("answer", { body });
    revisit = null;
    if (reply.stands) notify(`Saved: ${words}`);
    else notify("You had answered that one already, and your first answer stands.", true);
    return reply;
  };
  act("Not confirmed", send, SETTLE);
}

function goTo(id) {
  act("That did not work", async () => {
    const reply = await fetchView(rater, id);
    revisit = id;
    notify("");
    return reply;
  });
}

async function poll() {
  const action = actions;
  if (rater && !busy) {
    const next = await fetchView(rater, revisit).catch((error) => {
      if ($("offline").hidden) notify(`That did not work: ${error.message}.`, true);
    });
    if (next && action === actions) await show(next, false);
  }
  const hurry = !question && view?.waitingFor && !view.failure && $("offline").hidden;
  pollAfter(hurry ? POLL.waiting : POLL.otherwise);
}

function pollAfter(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(poll, milliseconds);
}

function askName() {
  $("name").value = rater ?? localStorage.getItem("rater") ?? "";
  $("naming").showModal();
  $("name").select();
}

async function takeName(event) {
  event.preventDefault();
  const name = $("name").value.trim();
  try {
    await fetchView(name);
  } catch (error) {
    $("name-error").textContent = `That did not work: ${error.message}.`;
    return;
  }
  rater = name;
  for (const storage of [sessionStorage, localStorage]) storage.setItem("rater", name);
  $("name-error").textContent = "";
  $("naming").close();
  $("rater").blur();
  goTo(null);
}

function onPress(button, handle) {
  button.addEventListener("click", (event) => {
    // After a click with the mouse, Space is to pause, and not to press that button again.
    if (event.detail) button.blur();
    const repeatsAnswer = event.detail > 1 && button.matches(".answer, #unsure");
    if (button.getAttribute("aria-disabled") !== "true" && !repeatsAnswer) handle();
  });
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || $("naming").open) return;
  const pressed = event.key.toLowerCase();
  if (event.repeat && pressed === "enter") event.preventDefault();
  if (pressed === " " && event.target.matches("button, pre, summary")) return;
  const button = [...document.querySelectorAll("[data-keys]")].find(
    (one) => one.offsetParent && JSON.parse(one.dataset.keys).includes(pressed),
  );
  // In a number that is begun, a stray letter must not answer.
  const typing = event.target.matches("input") && event.target.value && pressed !== "escape";
  if (!button || typing) return;
  event.preventDefault();
  if (!event.repeat) button.click();
}

for (const button of document.querySelectorAll("[data-answer]")) {
  onPress(button, () => answer(button.dataset.answer, button.firstElementChild.textContent));
}
$("answers").addEventListener("submit", (event) => {
  event.preventDefault();
  const texts = fields.map((field) => field.value);
  answer(texts, texts.filter(Boolean).join(", "));
});
onPress($("unsure"), () => answer(null, "Cannot tell"));
onPress($("undo"), () => goTo(view.undo));
onPress($("keep"), () => goTo(null));
onPress($("pause"), () => (stage.paused ? stage.play() : stage.pause()));
onPress($("replay"), () => stage.replay());
onPress($("speed"), () => {
  speed = (speed + 1) % SPEEDS.length;
  stage.speed = SPEEDS[speed];
  label("speed", `Speed ${SPEEDS[speed]}×`);
});
onPress($("watch"), () => (bestStage.paused ? bestStage.play() : bestStage.pause()));
onPress($("try-again"), () => call("try-again", { body: {} }).then(poll, () => {}));
onPress($("rater"), askName);
$("naming").addEventListener("submit", takeName);
$("naming").addEventListener("close", () => rater || askName());
document.addEventListener("keydown", onKey);

showButtons();
if (!rater) askName();
poll();
