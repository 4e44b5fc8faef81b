// Show an agent's transcript. Transcripts are most of the file, so they are not parsed until the first click.

let transcripts;
const panel = byId("transcript");
panel.addEventListener("click", (event) => event.target === panel && panel.close());

function showTranscript(row) {
  transcripts ??= JSON.parse(byId("transcripts").textContent);
  const entries = transcripts[row.number];
  const [cost, tokens] = row.own;
  const nodes = new Set(row.spans.filter(([, , kind]) => report.kinds[kind] !== "queued").map((span) => span[3]));
  const facts = [
    cost && dollars(cost),
    pluralize(tokens, "token"),
    formatTimes(row.times),
    ...[...nodes].filter((node) => report.nodes[node]).map((node) => `node ${nodeName(report.nodes[node])}`),
  ];
  const limitNote = `This page keeps up to ${formatNumber(row.bound)} characters of this transcript. All of it: `;
  const heading = element(
    "header",
    "",
    element("div", "bar", element("h2", "", row.path), badge(row.state), button("close", "Close", () => panel.close())),
    element("p", "faint small", facts.filter(Boolean).join(" · ")),
  );
  const body = element("div", "entries", row.doing && element("p", `reason ${row.state}`, row.doing));
  body.append(...(entries.length ? entries.map(drawEntry) : [element("p", "faint", "It has logged nothing.")]));
  body.append(element("p", "faint small", limitNote, element("code", "", `shoal log ${row.id}`)));
  body.tabIndex = 0;
  panel.replaceChildren(element("div", "sheet", heading, body));
  panel.showModal();
  body.focus();
}
