const RETRY_MS = 1500;
const main = document.querySelector("main");
const viewer = new Viewer(byId("viewer"), byId("query"), setting);
const verdicts = new Map();
let seen, retry, gesture, edits = 0, pending = 0;
let isAsking = false, isOutOfDate = false, isQueryChosen = false;

function countPending(change) {
  pending += change;
  main.setAttribute("aria-busy", pending > 0);
  byId("pending").textContent = pending ? "Computing…" : "";
}

async function post(route, body) {
  const headers = { "Content-Type": "application/json", "X-Explorer": setting.server };
  return (await fetch(route, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

async function ask(route, body) {
  let answer;
  clearTimeout(retry);
  countPending(1);
  try {
    answer = await post(route, body);
  } catch {
    answer = { error: "The server did not answer. Is the command still running? This page keeps trying." };
    retry = setTimeout(observe, RETRY_MS);
  }
  countPending(-1);
  if (answer.restarted) {
    answer = { error: "The server has restarted, so this page is reloading." };
    rememberState();
    writeAddress();
    location.reload();
  }
  say("message", answer.error);
  main.classList.toggle("stale", Boolean(answer.error));
  return answer.error ? null : answer;
}

// One request at a time, so that dragging a slider builds no queue.
async function observe() {
  byId("shown-step").textContent = chosenStep();
  showVerdict();
  isOutOfDate = true;
  if (isAsking) return;
  isAsking = true;
  while (isOutOfDate) {
    isOutOfDate = false;
    const answer = await ask("observe", {
      text: byId("text").value,
      step: chosenStep(),
      cut: switchedOff(),
      layer: byId("layer").value || null,
      query: Number.isFinite(viewer.position) ? viewer.position : null,
    });
    if (answer) receive(answer);
    if (!isOutOfDate) rememberState();
  }
  isAsking = false;
}

function receive(answer) {
  seen = answer;
  say("impossible", seen.impossible);
  viewer.length = seen.length;
  viewer.show(seen.heads, seen.window, seen.patterns);
}

function showVerdict() {
  byId("verdict").textContent = verdicts.get(chosenStep()) ?? "";
  byId("judge").hidden = verdicts.has(chosenStep());
}

// Only on request: a verdict takes seconds, and would hold up the slider.
async function judge() {
  const step = chosenStep();
  const answer = await ask("verdict", { step });
  if (answer) verdicts.set(step, answer.verdict);
  showVerdict();
}

function rememberState() {
  const isEnd = viewer.position === Infinity && seen;
  remember(gesture, isEnd ? viewer.span.start + viewer.query : (viewer.position ?? ""), isQueryChosen);
}

async function sample(seed) {
  const before = ++edits;
  const answer = await ask("sample", { length: Number(byId("length").value), seed });
  if (!answer || edits !== before) return;
  byId("text").value = answer.text;
  if (!isQueryChosen) viewer.position = null;
  observe();
}

function restore() {
  const state = recall();
  edits++;
  gesture = "opening";
  viewer.position = state.query;
  isQueryChosen = state.query !== null && !state.follows;
  if (state.hasText) observe();
  else sample(0);
}

function on(id, event, act) {
  byId(id).addEventListener(event, () => {
    gesture = id;
    say("link-note", "");
    act();
  });
}

viewer.onMark = (query) => {
  showLaws(byId("laws"), seen.predictors, query);
  if (seen.beliefs) showBeliefs(byId("beliefs"), seen.beliefs, query);
};
viewer.onChoose = () => {
  [isQueryChosen, gesture] = [true, "query"];
  const isInWindow = viewer.position === viewer.span.start + viewer.query;
  if (isInWindow && !isAsking) rememberState();
  else observe();
};
on("sample", "click", () => sample(Math.floor(Math.random() * 2 ** 31)));
byId("judge").addEventListener("click", judge);
on("text", "input", () => {
  edits++;
  // Until a query is chosen, it follows the end of what is typed.
  if (!isQueryChosen) viewer.position = Infinity;
  observe();
});
for (const id of ["step", "layer", "switches"]) on(id, "input", observe);
addEventListener("popstate", restore);
restore();
