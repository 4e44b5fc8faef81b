// Draw what is above a swarm's views: its state, its figures, its controls and the agents that wait for the user.

const ASKING_AGENTS_NAMED = 5;

const stateButtons = new Map(STATES.map((state) => [state, button(`badge ${state}`, "", () => filterByState(state))]));

function filterByState(state) {
  byId("find").value = byId("find").value === state ? "" : state;
  goTo({ view: place.view === "results" ? "tree" : place.view });
}

function drawFigures(swarm) {
  const { cost, tokens } = budgetsOf(swarm);
  const against = (budget) => element("span", "figure", element("b", "", budget.used), ` of ${budget.limit}`, budgetMeter(budget));
  return [
    cost ? against(cost) : swarm.cost > 0 && figure(dollars(swarm.cost), "spent"),
    tokens ? against(tokens) : figure(compactNumber(swarm.tokens), "tokens"),
    figure(formatNumber(swarm.agents), swarm.agents === 1 ? "agent" : "agents"),
  ];
}

function drawAsking(asking) {
  const rest = asking.length - ASKING_AGENTS_NAMED;
  return [
    element("b", "", "Waiting for you"),
    ...asking.slice(0, ASKING_AGENTS_NAMED).map((row) => button("link", `${row.name}: ${row.doing}`, () => openRow(row))),
    rest > 0 && button("link", `${formatNumber(rest)} more`, () => filterByState("asking")),
  ];
}

function drawSwarmHeader(swarm) {
  const { owner, model, paused } = swarm.summary ?? {};
  setText(byId("swarm-name"), swarm.name);
  setBadge(byId("swarm-state"), swarm.state);
  const about = [owner && `owned by ${owner}`, model, swarm.born_at && `began ${formatDate(swarm.born_at)}`];
  setText(byId("about"), about.filter(Boolean).join(" · "));
  drawIfChanged(byId("figures"), swarm, () => drawFigures(swarm));

  const reason = paused ?? (swarm.state === "paused" && rootRow()?.doing);
  byId("paused").hidden = !reason;
  setText(byId("paused"), reason ? `Paused: ${reason}` : "");
  byId("pause").hidden = !isUnfinished(swarm) || swarm.state === "paused";
  byId("resume").hidden = !["paused", "stopped", "failed"].includes(swarm.state);
  byId("stop").hidden = !isUnfinished(swarm);

  const [counts, asking] = [{}, []];
  for (const row of board.rows.values()) {
    if (row.items) continue;
    counts[row.state] = (counts[row.state] ?? 0) + 1;
    if (row.state === "asking") asking.push(row);
  }
  for (const [state, control] of stateButtons) {
    Object.assign(control, { hidden: !counts[state], ariaPressed: byId("find").value === state });
    setText(control, `${formatNumber(counts[state] ?? 0)} ${state}`);
  }
  byId("asking").hidden = !asking.length;
  const named = asking.slice(0, ASKING_AGENTS_NAMED).map((row) => [row.id, row.doing]);
  drawIfChanged(byId("asking"), [named, asking.length], () => drawAsking(asking));
}

byId("states").append(...stateButtons.values());
onClick("pause", (control) => act(control, "pause", { agent: board.swarm }, "Paused. Running calls and cells will finish."));
onClick("resume", (control) => resumeAgent(control, rootRow()));
onClick("stop", (control) => stopAgent(control, rootRow()));
