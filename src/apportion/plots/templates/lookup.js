// A custom element starts itself wherever a notebook puts it, and needs no id to stay apart from
// the others. Old outputs live on in saved notebooks, so new data must get a new tag.
if (!customElements.get("apportion-rows-v1")) customElements.define("apportion-rows-v1", class extends HTMLElement {
  static MOST_LISTED = 100;

  connectedCallback() {
    this.data = JSON.parse(this.dataset.rows);
    this.width = this.data.outputs[0].length;
    this.rtl = new Set(this.data.rtl);
    this.replaceChildren();
    const controls = this.add(this, "div", "controls");
    const field = (name, tag) => this.add(this.add(controls, "label", "", name), tag);
    this.search = Object.assign(field("Find a row by its label", "input"), { type: "search", dir: "auto" });
    this.sorting = field("Sort", "select");
    this.sorting.append(...["as in the table", "highest prediction first", "lowest prediction first"].map((name) => new Option(name)));
    this.list = Object.assign(this.add(controls, "select", "rows"), { size: 5, ariaLabel: "Rows" });
    this.found = Object.assign(this.add(controls, "p", "note"), { role: "status" });
    this.output = field("Output", "select");
    this.output.parentElement.hidden = this.width < 2;
    this.sheet = this.add(this, "div", "row");
    // Otherwise Jupyter takes the keys that are pressed in a list as commands to its cells.
    for (const list of controls.querySelectorAll("select")) list.dataset.lmSuppressShortcuts = "true";
    this.search.oninput = this.sorting.onchange = () => this.find();
    this.list.onchange = () => this.pick();
    this.output.onchange = () => this.show();
    this.find();
  }

  // Text only ever goes in as text.
  add(parent, tag, className = "", text = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
  }

  addText(parent, number) {
    const text = Object.assign(this.add(parent, "bdi"), { dir: this.rtl.has(number) ? "rtl" : "ltr" });
    for (const part of this.data.texts[number].split(/(?<=_)/)) text.append(part, document.createElement("wbr"));
  }

  number(value, item, signDisplay = "negative") {
    const places = this.data.places[item];
    if (places > 9 || Math.abs(value) >= 1e15) return value ? value.toExponential(3) : "0";
    return value.toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay });
  }

  // The prediction of a row's output, named where there are several.
  prediction(row, output) {
    const item = row * this.width + output;
    const name = this.width > 1 ? `\u2068${this.data.texts[this.data.outputs[row][output]]}\u2069: ` : "";
    return name + this.number(this.data.ends[item][1], item);
  }

  find() {
    const { labels, texts, ends } = this.data;
    const wanted = this.search.value.trim().toLowerCase();
    const label = (row) => texts[labels[row]].toLowerCase();
    const sign = [0, -1, 1][this.sorting.selectedIndex];
    const rank = (row) => sign * ends[row * this.width][1];
    const rows = [...labels.keys()].filter((row) => label(row).includes(wanted));
    rows.sort((a, b) => (label(b) === wanted) - (label(a) === wanted) || rank(a) - rank(b));
    const listed = rows.slice(0, this.constructor.MOST_LISTED);
    const option = (row) => new Option(`\u2068${texts[labels[row]]}\u2069 → ${this.prediction(row, 0)}`, row);
    this.list.replaceChildren(...listed.map(option));
    this.list.selectedIndex = 0;
    const count = (items) => items.length.toLocaleString("en-US");
    const cut = listed.length < rows.length ? ` The first ${listed.length} are listed.` : "";
    this.found.textContent = (wanted ? `Matches: ${count(rows)} of ` : "") + `${count(labels)} rows.${cut}`;
    this.pick();
  }

  pick() {
    const outputs = this.data.outputs[this.list.value] ?? [];
    this.output.replaceChildren(...outputs.map((_, output) => new Option(this.prediction(+this.list.value, output))));
    this.sheet.replaceChildren();
    if (outputs.length) this.show();
  }

  show() {
    const { data } = this, row = +this.list.value, output = this.output.selectedIndex;
    const item = row * this.width + output;
    const values = data.values[item], [base, prediction, others, gap] = data.ends[item];
    const limit = Math.max(...[...values, others].map(Math.abs)) || 1;
    this.sheet.replaceChildren();
    const table = this.add(this.add(this.sheet, "div", "wide"), "table");
    const heading = Object.assign(this.add(table.createTHead().insertRow(), "th", "", "row: "), { colSpan: 3 });
    this.addText(heading, data.labels[row]);
    if (this.width > 1) {
      heading.append(" | output: ");
      this.addText(heading, data.outputs[row][output]);
    }
    const body = table.createTBody(), foot = table.createTFoot();
    const line = (part, name, value, error = 0) => {
      const tr = part.insertRow(), th = this.add(tr, "th", "", name);
      const cell = this.add(tr, "td", "", this.number(value, item, part === body ? "exceptZero" : "negative"));
      if (error) this.add(cell, "span", "error", ` ± ${this.number(error, item)}`);
      const track = this.add(this.add(tr, "td"), "div", "track"), width = (50 * Math.abs(value)) / limit;
      if (part === body) {
        const bar = this.add(track, "span", value > 0 ? "raises" : "lowers");
        Object.assign(bar.style, { left: `${value > 0 ? 50 : 50 - width}%`, width: `${width}%` });
      }
      return th;
    };
    values.forEach((value, place) => {
      const name = line(body, "", value, data.errors?.[item][place]);
      this.addText(name, data.names[item][place]);
      if (data.entries[item][place] < 0) return;
      name.append(" = ");
      this.addText(name, data.entries[item][place]);
    });
    if (data.others) line(body, data.others, others);
    if (gap) line(foot, data.gap, gap);
    line(foot, "base value", base);
    line(foot, "prediction", prediction);
  }
});
