// The page's state stands in its address, so that reload, Back and a shared link restore it.
const byId = (id) => document.getElementById(id);
const switches = [...document.querySelectorAll("#switches input")];
const chosenStep = () => setting.steps[byId("step").value];
const switchedOff = () => switches.filter((box) => !box.checked).map((box) => box.value);
let lastGesture = "opening", writing, writeAddress;

// One gesture, such as typing or a drag, is one entry of the history. Browsers limit how often that
// may be written, so it waits for a pause.
function remember(gesture, query, windowIndex) {
  const state = new URLSearchParams({ text: byId("text").value, step: chosenStep(), query });
  for (const part of switchedOff()) state.append("off", part);
  if (byId("layer").value) state.set("layer", byId("layer").value);
  if (windowIndex) state.set("window", windowIndex);
  clearTimeout(writing);
  writeAddress = () => {
    if (location.hash === `#${state}`) return;
    const goesOn = gesture === "opening" || (gesture === lastGesture && !["sample", "switches"].includes(gesture));
    history[goesOn ? "replaceState" : "pushState"](null, "", `#${state}`);
    lastGesture = gesture;
  };
  writing = setTimeout(writeAddress, 200);
}

// Sets the controls. A link may be from another run, so what this one lacks takes its default.
function recall() {
  clearTimeout(writing);
  lastGesture = "opening";
  const state = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d{1,15}$/.test(state.get(name)) ? Number(state.get(name)) : null);
  const step = setting.steps.indexOf(whole("step"));
  byId("text").value = state.get("text") ?? "";
  byId("step").value = step < 0 ? setting.steps.length - 1 : step;
  byId("layer").selectedIndex = whole("layer") < setting.layers.length ? whole("layer") : 0;
  for (const box of switches) box.checked = !state.getAll("off").includes(box.value);
  return { hasText: state.has("text"), query: whole("query"), windowIndex: whole("window") ?? 0 };
}
