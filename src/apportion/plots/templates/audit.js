// Shows the reasons of the rows whose label is typed. Users' text is only ever set as text.
const data = JSON.parse(document.getElementById("rows").textContent);
const [box, shown] = ["label", "found"].map((id) => document.getElementById(id));
const MOST = 5;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function describe(k) {
  const name = (place) => element("bdi", data.names[place]);
  const decision = data.refused ? (data.refused[k] ? ", refused" : ", approved") : "";
  const reasons = data.reasons[k].map(([place, value]) => element("li", name(place), ` ${value}`));
  const status = element("p", reasons.length ? "" : "No column pushes the score that way. ");
  if (data.in_doubt?.[k] >= 0) {
    const rival = data.rival[k] < 0 ? [" may be no reason at all."] : [" could give way to ", name(data.rival[k]), "."];
    status.append("Not settled: ", name(data.in_doubt[k]), ...rival);
  } else if (data.in_doubt && reasons.length) {
    status.append("These reasons are settled.");
  }
  if (data.survives) status.append(data.survives[k] ? " Every named background gives the same." : " A named background gives others.");
  const title = element("p", element("b", "Row ", element("bdi", data.row[k])), `: score ${data.score[k]}${decision}`);
  return element("div", title, element("ol", ...reasons), status);
}

function show() {
  const typed = box.value.trim().toLowerCase();
  const matching = (test) => data.row.flatMap((label, k) => (test(label.toLowerCase()) ? [k] : []));
  const exact = matching((label) => label === typed);
  const rows = exact.length || !typed ? exact : matching((label) => label.includes(typed));
  const note = !typed || exact.length === 1 ? "" : !rows.length ? "No row that was explained has this label."
    : `${rows.length.toLocaleString("en")} found${exact.length ? "" : " whose label contains this"}. Up to ${MOST} are shown.`;
  shown.replaceChildren(element("p", note), ...rows.slice(0, MOST).map(describe));
}

box.addEventListener("input", show);
box.value = data.row[Math.max(0, data.refused?.indexOf(1) ?? 0)];
show();
