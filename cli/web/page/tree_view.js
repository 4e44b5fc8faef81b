// Show a swarm's agents as a table with one line for each agent or map.

const AGENT_LINE_HEIGHT = 26;

// Return the time from an agent's start to its latest result, or until now.
function timeTaken(row) {
  const end = isUnfinished(row) ? board.now : row.ended_at;
  return row.born_at && end ? roughDuration(end - row.born_at) : "";
}

function drawMapProgress(row) {
  const { items } = row;
  const count = (state) => items[state] && `${formatNumber(items[state])} ${state}`;
  const parts = [
    doneCount(row),
    row.row_counts?.failed && `${pluralize(row.row_counts.failed, "row")} failed`,
    ...["failed", "stopped", "asking"].map(count),
    row.seconds_left !== null && `about ${roughDuration(row.seconds_left)} left`,
    count("running"),
    row.doing && `given up: ${row.doing}`,
  ];
  const bar = meter(["done", "failed", "stopped", "running"].map((state) => [state, items[state]]), row.children.length);
  bar.classList.add("budget");
  return [bar, parts.filter(Boolean).join(" · ")].map((part) => element("span", "", part));
}

// A folded line also counts the hidden descendants that ask or have failed.
function drawActivity({ row, isFolded }) {
  if (row.items) return drawMapProgress(row);
  const hidden = ["asking", "failed"].map((state) => [state, isFolded ? row[state] - (row.state === state) : 0]);
  const counts = hidden.map(([state, count]) => count && element("span", `state ${state}`, `${formatNumber(count)} ${state}`));
  const className = { running: "", asking: "state asking", failed: "state failed" }[row.state] ?? "faint";
  return [...counts, element("span", className, row.doing)];
}

function createAgentLine(row, name) {
  const classNames = ["", "node faint", "activity", "amount time faint", "amount"];
  const [state, node, activity, time, cost] = classNames.map((className) => element("span", className));
  const drawn = element("div", "agent-line", name, state, node, activity, time, cost);
  const update = (line) => {
    drawn.ariaCurrent = row.id === place.agent;
    state.className = `state dotted ${row.state}`;
    setText(state, row.state);
    setText(node, row.node);
    drawIfChanged(activity, [row.version, line.isFolded], () => drawActivity(line));
    activity.title = escapeControls(row.doing);
    setText(time, timeTaken(row));
    setText(cost, spending(row));
  };
  return { node: drawn, update };
}

const agentTree = new TreeList(byId("tree"), {
  createLine: createAgentLine,
  measure: () => ({ height: AGENT_LINE_HEIGHT }),
  startsFolded: (row) => isLargeMap(row) && (row.depth > 1 || row.above.children.length > 1),
  open: openRow,
});

new ResizeObserver(() => agentTree.drawVisible()).observe(byId("tree"));
