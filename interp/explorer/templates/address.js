// The page's state stands in its address, so that reload, Back and a shared link restore it.
const byId = (id) => document.getElementById(id);
const switches = [...document.querySelectorAll("#switches input")];
const chosenStep = () => setting.steps[byId("step").value];
const switchedOff = () => switches.filter((box) => !box.checked).map((box) => box.value);
let lastGesture = "opening", writing, writeAddress;

function say(id, message) {
  byId(id).hidden = !message;
  byId(id).textContent = message ?? "";
}

// One gesture, such as typing or a drag, is one entry of the history. Browsers limit how often that
// may be written, so it waits for a pause.
function remember(gesture, query, isQueryChosen) {
  const state = new URLSearchParams({ text: byId("text").value, step: chosenStep(), query });
  for (const part of switchedOff()) state.append("off", part);
  if (byId("layer").value) state.set("layer", byId("layer").value);
  if (!isQueryChosen) state.set("follow", 1);
  clearTimeout(writing);
  writeAddress = () => {
    if (location.hash === `#${state}`) return;
    const goesOn = gesture === "opening" || (gesture === lastGesture && !["sample", "switches"].includes(gesture));
    history[goesOn ? "replaceState" : "pushState"](null, "", `#${state}`);
    lastGesture = gesture;
  };
  writing = setTimeout(writeAddress, 200);
}

// Sets the controls. A link may be from another run, so the page says what this one lacks.
function recall() {
  clearTimeout(writing);
  lastGesture = "opening";
  const state = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d{1,15}$/.test(state.get(name)) ? Number(state.get(name)) : null);
  const wanted = whole("step") ?? Infinity;
  const distances = setting.steps.map((step) => Math.abs(step - wanted));
  byId("text").value = state.get("text") ?? "";
  byId("step").value = distances.lastIndexOf(Math.min(...distances));
  byId("layer").selectedIndex = whole("layer") < setting.layers.length ? whole("layer") : 0;
  for (const box of switches) box.checked = !state.getAll("off").includes(box.value);
  const notes = state.getAll("off").filter((part) => !switchedOff().includes(part)).map((part) => `This model has no ${part} to switch off.`);
  if (state.has("layer") && state.get("layer") !== byId("layer").value) notes.push(`This page cannot show layer ${state.get("layer")} alone.`);
  if (state.has("step") && wanted !== chosenStep()) notes.push(`There is no checkpoint at step ${state.get("step")}, so this is step ${chosenStep()}.`);
  say("link-note", notes.join(" "));
  return { hasText: state.has("text"), query: whole("query"), follows: state.has("follow") };
}
