// Draws attention with circuitsvis, and marks the true matches of a chosen query.
// Users' labels reach the page only through textContent.
const ATTENTION = [107, 76, 154];

function element(tag, className, parent, text) {
  const made = document.createElement(tag);
  made.className = className;
  if (text !== undefined) made.textContent = text;
  parent.append(made);
  return made;
}

function shape(tag, className, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) {
    made.setAttribute(name, value);
  }
  return made;
}

// CircuitsVis.render starts a new React root on each call and never frees the last. So it is
// called once, with a component that can be handed new properties.
function circuitsvisIn(container) {
  let props, instance;
  class Live {
    constructor() { instance = this; }
    render() { return { ...CircuitsVis.Hello({}), type: CircuitsVis.AttentionPattern, props }; }
  }
  Live.prototype.isReactComponent = {};
  return (given) => {
    const isFirst = !props;
    props = given;
    if (isFirst) CircuitsVis.render(container.id, Live);
    else instance?.updater.enqueueForceUpdate(instance);
  };
}

function unpack(weights, size) {
  const bytes = atob(weights);
  return Array.from({ length: size }, (_, query) =>
    Array.from({ length: size }, (_, key) =>
      key > query ? 0 : bytes.charCodeAt((query * (query + 1)) / 2 + key) / 255));
}

const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

function matchesOf(span, query) {
  const keys = [...span.tokens.keys()].slice(0, query + 1);
  return span.after[query] === "-1" ? [] : keys.filter((key) => span.before[key] === span.after[query]);
}

function ofQuery(span, pattern, query) {
  const shown = matchesOf(span, query).length, count = shown + span.earlierMatches[query];
  const group = span.groups.length ? ` (${span.groups[query]})` : "";
  const has = `Query ${span.start + query}${group} has ${count || "no"} true ${count === 1 ? "match" : "matches"}`;
  const where = shown < count ? `, ${shown || "none"} of them in this window.` : ".";
  const outside = 1 - pattern.totals[query];
  const share =
    ` ${shown === 1 ? "It gets" : "These get"} ${percent(pattern.onMatches[query])} of the attention shown ` +
    `(uniform attention: ${percent(shown / (query + 1))}).`;
  const rest = ` ${percent(outside)} of its attention falls before the window.`;
  return has + where + (shown ? share : "") + (outside >= 0.005 ? rest : "");
}

function overQueries(span, pattern) {
  const queries = [...span.tokens.keys()].filter((query) => matchesOf(span, query).length);
  if (!queries.length) return "";
  const mean = (measure) => percent(sum(queries.map(measure)) / queries.length);
  return (
    `Mean over the ${queries.length} queries with a match shown: ${mean((query) => pattern.onMatches[query])} ` +
    `(uniform attention: ${mean((query) => matchesOf(span, query).length / (query + 1))}).`
  );
}

class Panel {
  static count = 0;

  constructor(parent, choose) {
    this.choose = choose;
    this.root = element("figure", "panel", parent);
    this.title = element("h3", "", this.root);
    const axes = element("div", "axes", this.root);
    this.queries = element("div", "queries", axes);
    const matrix = element("div", "matrix", axes);
    this.keys = element("div", "keys", axes);
    const drawing = element("div", "drawing", matrix);
    drawing.id = `drawing-${Panel.count++}`;
    this.draw = circuitsvisIn(drawing);
    matrix.append((this.marks = shape("svg", "", {})));
    this.marks.onclick = (event) => {
      const box = this.marks.getBoundingClientRect();
      choose(Math.floor(((event.clientY - box.top) / box.height) * this.rows.length));
    };
    this.strip = element("div", "strip", this.root);
    this.reading = element("p", "reading", this.root);
    this.mean = element("p", "reading mean", this.root);
  }

  // A table of groups by lags. The shade is a square root, so that spread attention still shows.
  showGroups(names, means) {
    this.groups?.remove();
    this.groups = element("table", "groups", this.root);
    element("caption", "", this.groups, "Mean attention, by tokens before the query");
    const header = element("tr", "", this.groups), stride = Math.ceil(means[0].length / 12);
    element("td", "", header);
    means[0].forEach((_, lag) => element("th", "", header, lag % stride ? "" : lag));
    names.forEach((name, group) => {
      const row = element("tr", "", this.groups);
      element("th", "name", row, name).title = row.dataset.group = name;
      means[group].forEach((share, lag) => {
        const cell = element("td", "cell", row);
        cell.style.background = `rgba(${ATTENTION}, ${Math.sqrt(share)})`;
        cell.title = `${name}, ${lag} back: attention ${share.toFixed(2)}`;
      });
    });
  }

  show(name, span, pattern, { labels, shortLabels }) {
    const size = span.tokens.length;
    Object.assign(this, { span, pattern, labels, rows: unpack(pattern.weights, size) });
    this.title.textContent = `Head ${name}`;
    for (const [axis, word] of [[this.queries, "query"], [this.keys, "key"]]) {
      axis.replaceChildren();
      for (const text of [span.start, `${word} position`, span.start + size - 1]) {
        element("span", "", axis, text);
      }
    }
    this.draw({
      attention: this.rows,
      tokens: span.tokens.map(String),
      showAxisLabels: false,
      positiveColor: `rgb(${ATTENTION})`,
      upperTriColor: "#f3f3f3",
    });
    this.strip.replaceChildren();
    span.tokens.forEach((token, index) => {
      element("button", "", this.strip, shortLabels[token]).onclick = () => this.choose(index);
    });
    this.mean.textContent = overQueries(span, pattern);
  }

  mark(query) {
    const { span, pattern } = this, row = this.rows[query], size = row.length;
    const matches = matchesOf(span, query), scale = pattern.peaks[query] / (Math.max(...row) || 1);
    this.marks.setAttribute("viewBox", `0 0 ${size} ${size}`);
    this.marks.replaceChildren(
      shape("rect", "row", { x: 0, y: query, width: query + 1, height: 1 }),
      ...matches.map((key) => shape("circle", "match", { cx: key + 0.5, cy: query + 0.5, r: 0.25 })),
    );
    [...this.strip.children].forEach((button, key) => {
      button.classList.toggle("match", matches.includes(key));
      button.setAttribute("aria-current", key === query);
      button.style.background = `rgba(${ATTENTION}, ${row[key]})`;
      button.style.color = key > query ? "#999" : row[key] > 0.6 ? "#fff" : "#222";
      const label = this.labels[span.tokens[key]];
      button.title = `${label}, at position ${span.start + key}: attention ${(row[key] * scale).toFixed(2)}`;
    });
    this.reading.textContent = ofQuery(span, pattern, query);
    for (const each of this.groups?.rows ?? []) {
      each.setAttribute("aria-current", each.dataset.group === span.groups[query]);
    }
  }
}

// `position` is the wanted query, counted in the whole sequence, and null until there is one. It is
// kept even while the window does not hold it. `query` is the row that is marked. The slider runs
// over the window or, if the sequence's `length` is set, over all of it.
class Viewer {
  position = null;
  length = null;
  panels = [];
  onMark = () => {};
  onChoose = () => {};

  constructor(root, querySlider, setting) {
    Object.assign(this, { root, querySlider, setting });
    querySlider.oninput = () => this.choose(Number(querySlider.value) - this.sliderStart);
  }

  // Where the window starts on the slider.
  get sliderStart() {
    return this.length && this.span ? this.span.start : 0;
  }

  show(heads, span, patterns) {
    this.span = span;
    this.position ??= span.opening;
    this.querySlider.max = (this.length ?? span.tokens.length) - 1;
    heads.forEach((name, index) => {
      this.panels[index] ??= new Panel(this.root, (query) => this.choose(Math.min(query, this.span.tokens.length - 1)));
      this.panels[index].show(name, span, patterns[index], this.setting);
    });
    this.shown = this.panels.slice(0, heads.length);
    this.panels.forEach((panel, index) => (panel.root.hidden = index >= heads.length));
    this.mark();
  }

  showGroups(names, means) {
    this.shown.forEach((panel, head) => panel.showGroups(names, means[head]));
    this.mark();
  }

  choose(query) {
    if (!this.span) return;
    this.position = this.span.start + query;
    this.mark();
    this.onChoose();
  }

  mark() {
    this.query = Math.max(0, Math.min(this.position - this.span.start, this.span.tokens.length - 1));
    const shown = this.length ? Math.min(this.position, this.length - 1) : this.span.start + this.query;
    this.querySlider.value = this.length ? shown : this.query;
    this.querySlider.nextElementSibling.textContent = shown;
    this.shown.forEach((panel) => panel.mark(this.query));
    this.onMark(this.query);
  }
}
