"use strict";

const GAMES = ["interventional", "conditional"];
const form = document.getElementById("settings");
const sliders = [...form.querySelectorAll("[type=range]")];

// The expected output for each coalition. Given one input x, the other has the mean r * x in the
// conditional game and 0 in the interventional one. Absent together, E[x1 * x2] = r in both.
function payoffs(game, { b1, b2, g, r, x1, x2 }) {
  const f = (u, v) => b1 * u + b2 * v + g * u * v;
  const pull = game === "conditional" ? r : 0;
  return { none: g * r, first: f(x1, pull * x1), second: f(pull * x2, x2), both: f(x1, x2) };
}

function credits(game, setting) {
  const { none, first, second, both } = payoffs(game, setting);
  return [(first - none + both - second) / 2, (second - none + both - first) / 2];
}

// Halves round away from zero, although 0.5775 is stored as a little less. There is no "-0.000".
function shown(number, places = 3) {
  const steps = Math.round(Math.abs(number) * 10 ** places + 1e-7);
  return ((Math.sign(number) * steps) / 10 ** places + 0).toFixed(places);
}

function write(id, text) {
  document.getElementById(id).textContent = text;
}

function add(svg, tag, attributes, text = "") {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  svg.append(element);
}

// Clears a chart and draws a vertical axis that holds `numbers`. Returns the map to its heights.
function frame(svg, numbers) {
  const limit = Math.max(1, Math.ceil(1.1 * Math.max(...numbers.map(Math.abs))));
  const y = (value) => 120 - (95 * value) / limit;
  svg.replaceChildren();
  for (const tick of [-limit, -limit / 2, 0, limit / 2, limit]) {
    add(svg, "line", { x1: 45, x2: 450, y1: y(tick), y2: y(tick), stroke: tick ? "#8884" : "#888" });
    add(svg, "text", { x: 38, y: y(tick) + 4, "text-anchor": "end" }, tick);
  }
  return y;
}

function drawBars(setting) {
  const svg = document.getElementById("bars");
  const values = GAMES.map((game) => credits(game, setting));
  const y = frame(svg, values.flat());
  GAMES.forEach((game, side) => {
    add(svg, "text", { x: 50 + 140 * side, y: 12, class: game }, `■ ${game}`);
    values[side].forEach((value, input) => {
      const x = 85 + 200 * input + 65 * side;
      const height = Math.max(1, Math.abs(y(value) - y(0)));
      const top = Math.min(y(value), y(0));
      add(svg, "rect", { x, y: top, width: 60, height, fill: "currentColor", class: game });
      const place = { x: x + 30, y: y(value) + (value < 0 ? 14 : -5), "text-anchor": "middle" };
      add(svg, "text", { ...place, id: `${game}-bar-${input + 1}` }, shown(value));
    });
  });
  ["x₁", "x₂"].forEach((name, input) => {
    add(svg, "text", { x: 147 + 200 * input, y: 246, "text-anchor": "middle" }, name);
  });
}

// The credit is linear in the correlation, so its two ends draw each line.
function drawCurves(setting) {
  const svg = document.getElementById("curves");
  const credit = (game, r) => credits(game, { ...setting, r })[1];
  const y = frame(svg, GAMES.flatMap((game) => [credit(game, -1), credit(game, 1)]));
  const x = (r) => 247 + 195 * r;
  for (const r of [-1, -0.5, 0, 0.5, 1]) {
    add(svg, "text", { x: x(r), y: 234, "text-anchor": "middle" }, r);
  }
  add(svg, "text", { x: x(0), y: 254, "text-anchor": "middle" }, "correlation r");
  GAMES.forEach((game, side) => {
    const ends = { x1: x(-1), y1: y(credit(game, -1)), x2: x(1), y2: y(credit(game, 1)) };
    const stroke = { stroke: "currentColor", "stroke-width": 2.5, "stroke-dasharray": side ? "7 4" : "none" };
    add(svg, "line", { ...ends, ...stroke, class: game, id: `${game}-line` });
    const now = { cx: x(setting.r), cy: y(credit(game, setting.r)), r: 5 };
    add(svg, "circle", { ...now, fill: "currentColor", class: game });
    add(svg, "text", { x: 50 + 150 * side, y: 12, class: game }, `${side ? "╍" : "━"} ${game}`);
  });
}

function verdict(setting) {
  const [interventional, conditional] = GAMES.map((game) => shown(credits(game, setting)[1]));
  if (interventional === conditional) return "The two games agree on x₂.";
  if (setting.b2 === 0 && setting.g === 0) {
    return "The model never reads x₂. The conditional game credits it for what it tells about x₁.";
  }
  return "The games differ: the conditional one also credits an input for what it tells about the other.";
}

function update() {
  const setting = Object.fromEntries(sliders.map((slider) => [slider.id, slider.valueAsNumber]));
  for (const game of GAMES) {
    write(`${game}-x2`, shown(credits(game, setting)[1]));
    for (const [coalition, payoff] of Object.entries(payoffs(game, setting))) {
      write(`${game}-${coalition}`, shown(payoff));
    }
  }
  write("linear-x2", shown(setting.b2 * setting.x2));
  write("verdict", verdict(setting));
  drawBars(setting);
  drawCurves(setting);
}

for (const slider of sliders) {
  const box = document.getElementById(`${slider.id}-typed`);
  let byPointer = false;
  slider.addEventListener("pointerdown", () => (byPointer = true));
  slider.addEventListener("keydown", () => (byPointer = false));
  slider.oninput = () => {
    // A slider has more steps than pixels, so a pointer near the middle means 0.
    if (byPointer && Math.abs(slider.valueAsNumber) < 0.03 * slider.max) slider.value = 0;
    box.value = slider.value;
  };
  box.oninput = () => {
    if (box.value !== "") slider.value = box.value;
  };
  // The slider keeps to its range and its steps, and the box then shows what it took.
  box.onchange = () => (box.value = slider.value);
}
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", update);
// The sliders take their first values only after this event.
form.addEventListener("reset", () => setTimeout(update));
update();
