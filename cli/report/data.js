// Read the report's data, and describe its rows.

const report = JSON.parse(document.getElementById("report-data").textContent);
const rows = report.rows;

// Link the rows into a tree. A row is an agent, or a map if it has `items`.
rows.forEach((row, number) => {
  const above = rows[row.above];
  const parent = above?.items ? above.above : above;
  Object.assign(row, { number, above, children: [], critical: [], depth: above ? above.depth + 1 : 0 });
  row.path = parent ? `${parent.path}/${row.name}` : report.path;
  above?.children.push(row);
});
for (const run of report.critical) rows[run.row].critical.push(run);
const agents = rows.filter((row) => !row.items);
const isLive = agents.some((row) => !["done", "failed", "stopped", "idle"].includes(row.state));

function agentLink(row, text = shortPath(row)) {
  const link = button("link", text, () => showTranscript(row));
  link.title = `${row.path}: ${row.state}`;
  return link;
}

function shortPath(row) {
  return row.depth ? row.path.slice(report.path.length + 1) : row.name;
}

function formatTimes(times) {
  return report.kinds.flatMap((kind, index) => (times[index] ? [`${kind} ${duration(times[index])}`] : [])).join(" · ");
}
