// The marks on the slider. The server scores one checkpoint a request, and the user's requests go first.
async function markTransitions() {
  const note = byId("transitions");
  note.textContent = "Looking for transitions…";
  let answer = { marks: null };
  while (answer.marks === null) {
    while (pending) await new Promise((resume) => setTimeout(resume, 100));
    answer = await post("transitions", {}).catch(() => ({ error: "The server did not answer." }));
  }
  if (!answer.marks) {
    note.textContent = `Transitions are not marked. ${answer.error ?? ""}`;
    return;
  }
  for (const { place, name } of answer.marks) {
    const mark = element("span", "transition", byId("marks"), "▲");
    mark.title = name;
    mark.style.left = `${place}%`;
  }
  const names = answer.marks.map(({ name }) => name).join("; ");
  note.textContent = names ? `▲ marks a change of the closest strategy: ${names}.` : "The closest strategy never changes.";
}

if (setting.marksTransitions) markTransitions();
