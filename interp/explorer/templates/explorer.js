const RETRY_MS = 1500;
const main = document.querySelector("main");
const viewer = new Viewer(byId("viewer"), byId("query"), setting);
const verdicts = new Map();
let seen, retry, gesture, windowIndex = 0, seed = 0, edits = 0, pending = 0;
let isAsking = false, isOutOfDate = false, isQueryChosen = false, seeksQuery = false;

function countPending(change) {
  pending += change;
  main.setAttribute("aria-busy", pending > 0);
  byId("pending").textContent = pending ? "Computing…" : "";
}

async function ask(route, body) {
  let answer;
  clearTimeout(retry);
  countPending(1);
  try {
    const headers = { "Content-Type": "application/json", "X-Explorer": setting.server };
    answer = await (await fetch(route, { method: "POST", headers, body: JSON.stringify(body) })).json();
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
  byId("message").hidden = !answer.error;
  byId("message").textContent = answer.error ?? "";
  main.classList.toggle("stale", Boolean(answer.error));
  return answer.error ? null : answer;
}

// One request at a time, so that dragging a slider builds no queue.
async function observe() {
  byId("step").nextElementSibling.textContent = chosenStep();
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
  const holdsQuery = (span) => span.start <= viewer.position && viewer.position < span.start + span.tokens.length;
  // Typing slides the last window along, and the chosen query must not slide out of sight.
  const current = seen.windows[windowIndex];
  if (!current || (seeksQuery && !holdsQuery(current))) windowIndex = Math.max(seen.windows.findIndex(holdsQuery), 0);
  seeksQuery &&= isOutOfDate;
  const choice = byId("window");
  choice.replaceChildren();
  for (const span of seen.windows) {
    element("option", "", choice, `${span.start} to ${span.start + span.tokens.length - 1}`);
  }
  choice.selectedIndex = windowIndex;
  choice.parentElement.hidden = seen.windows.length < 2;
  showWindow();
}

function showWindow() {
  viewer.show(seen.heads, seen.windows[windowIndex], seen.patterns?.[windowIndex]);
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
  remember(gesture, isEnd ? viewer.span.start + viewer.query : (viewer.position ?? ""), windowIndex);
}

async function sample() {
  const before = ++edits;
  const answer = await ask("sample", { length: Number(byId("length").value), seed: seed++ });
  if (!answer || edits !== before) return;
  byId("text").value = answer.text;
  if (!isQueryChosen) viewer.position = null;
  seeksQuery = isQueryChosen;
  observe();
}

function restore() {
  const state = recall();
  edits++;
  gesture = "opening";
  ({ query: viewer.position, windowIndex } = state);
  isQueryChosen = state.query !== null;
  if (state.hasText) observe();
  else sample();
}

function on(id, event, act) {
  byId(id).addEventListener(event, () => {
    gesture = id;
    act();
  });
}

viewer.onMark = (query) => showLaws(byId("laws"), seen.predictors, ({ laws }) => laws[windowIndex][query]);
viewer.onChoose = () => {
  [isQueryChosen, gesture] = [true, "query"];
  rememberState();
};
on("sample", "click", sample);
byId("judge").addEventListener("click", judge);
on("text", "input", () => {
  edits++;
  // Until a query is chosen, it follows the end of what is typed.
  if (!isQueryChosen) viewer.position = Infinity;
  seeksQuery = true;
  observe();
});
on("window", "change", () => {
  windowIndex = byId("window").selectedIndex;
  if (!isQueryChosen) viewer.position = null;
  showWindow();
  rememberState();
});
for (const id of ["step", "layer", "switches"]) on(id, "input", observe);
addEventListener("popstate", restore);
restore();
