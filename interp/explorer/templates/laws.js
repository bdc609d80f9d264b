// The tables of each predictor's law for the token after the query, and of the beliefs there.
const MOST_STATES = 6;
const NOT_STRATEGIES = ["model", "uncut model"];
// Ties go to the even digit, as in the report: 1/8 and 7/8 are 0.12 and 0.88.
const TWO_PLACES = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2, roundingMode: "halfEven", signDisplay: "negative" });

const likeliest = (law) => [...law.keys()].sort((a, b) => law[b] - law[a]).slice(0, MOST_STATES).sort((a, b) => a - b);

function addChances(row, chances, colour) {
  for (const chance of chances) {
    const bar = element("div", "bar", element("td", "", row, TWO_PLACES.format(chance)));
    Object.assign(bar.style, { width: percent(Math.min(Math.max(chance, 0), 1)), background: colour });
  }
}

function showBeliefs(table, { states, rows, note }, query) {
  const shown = likeliest(rows.true[query]);
  table.replaceChildren();
  const header = element("tr", "", table);
  element("th", "", header, states.length > shown.length ? "likeliest" : "");
  for (const state of shown) element("th", "", header, `state ${states[state]}`);
  for (const [name, colour] of [["true", "#222"], ["decoded", `rgb(${ATTENTION})`]]) {
    if (!rows[name]) continue;
    const row = element("tr", name, table);
    element("th", "", row, name);
    addChances(row, shown.map((state) => rows[name][query][state]), colour);
  }
  byId("belief-note").textContent = note;
}

function showLaws(table, predictors, query) {
  const own = predictors[0].laws[query];
  const states = likeliest(own);
  const strategies = predictors.filter(({ name }) => !NOT_STRATEGIES.includes(name));
  // Of equals the first wins, so Bayes is bold only where no simpler strategy is that law.
  const nearest = strategies.reduce((best, other) => (other.kl < best.kl - 1e-9 ? other : best));
  table.replaceChildren();
  const header = element("tr", "", table);
  element("th", "", header, own.length > states.length ? "likeliest" : "");
  for (const state of states) {
    element("th", "", header, `P(${setting.shortLabels[state]})`).title = setting.labels[state];
  }
  element("th", "", header, "KL");
  for (const predictor of predictors) {
    const row = element("tr", predictor === nearest ? "nearest" : "", table);
    element("th", "", row, predictor.name);
    addChances(row, states.map((state) => predictor.laws[query][state]), predictor.colour);
    element("td", "", row, predictor.name === "model" ? "" : predictor.kl.toFixed(3));
  }
}
