// The table of each predictor's law for the token after the query.
const MOST_STATES = 6;
const NOT_STRATEGIES = ["model", "uncut model"];
// Ties go to the even digit, as in the report: 1/8 and 7/8 are 0.12 and 0.88.
const TWO_PLACES = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2, roundingMode: "halfEven" });

function showLaws(table, predictors, lawOf) {
  const own = lawOf(predictors[0]);
  const states = [...own.keys()].sort((a, b) => own[b] - own[a]).slice(0, MOST_STATES).sort((a, b) => a - b);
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
    for (const chance of states.map((state) => lawOf(predictor)[state])) {
      const bar = element("div", "bar", element("td", "", row, TWO_PLACES.format(chance)));
      Object.assign(bar.style, { width: percent(chance), background: predictor.colour });
    }
    element("td", "", row, predictor.name === "model" ? "" : predictor.kl.toFixed(3));
  }
}
