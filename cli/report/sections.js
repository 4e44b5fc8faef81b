// The heading, the failures, the critical path and the costs.

const LONGEST_RUNS_LISTED = 10;

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

function drawHeading() {
  const top = rows[0];
  const about = [survey.model, `began ${moment(survey.began_at)}`, isLive && `as of ${moment(survey.taken_at)}`];
  document.querySelector("h1").append(badge(top.state));
  byId("about").append(visible([...about, survey.paused && `paused: ${survey.paused}`].filter(Boolean).join(" · ")));
  const byState = groupedBy(agents, (row) => row.state);
  const figure = (value, unit) => element("span", "figure", element("b", "", value), ` ${unit}`);
  byId("figures").append(
    figure(duration(survey.length), isLive ? "so far" : "at work"),
    top.cost ? figure(dollars(top.cost), "spent") : "",
    figure(grouped(top.tokens), "tokens"),
    figure(grouped(top.agents), top.agents === 1 ? "agent" : "agents"),
    ...STATES.filter((state) => byState.has(state)).map((state) =>
      badge(state, `${grouped(byState.get(state).length)} ${state}`),
    ),
  );
}

// What an agent has published may be long, and comes before everything else.
function drawShortcuts() {
  const headings = [...document.querySelectorAll("section:not([hidden]) h2")];
  const shortcuts = headings.map((heading) => button("link", heading.textContent, () => heading.scrollIntoView()));
  byId("published")?.before(element("nav", "names", ...shortcuts));
}

function drawFailures() {
  const failed = agents.filter((row) => row.state === "failed");
  // Reasons that differ only in their numbers or their ends have one cause.
  const groups = [...groupedBy(failed, (row) => row.doing.replace(/\d+/g, "").slice(0, 60)).values()];
  groups.sort((one, other) => one[0].depth - other[0].depth || other.length - one.length);
  byId("failures").hidden = !failed.length;
  appendInPages(byId("failures"), groups, 5, (group) => {
    const names = element("div", "names");
    appendInPages(names, group, 8, (row) => agentLink(row));
    const cause = element("div", "", element("p", "cause", group[0].doing), names);
    return element("div", "failure", element("b", "", `${grouped(group.length)}×`), cause);
  }, (rest) => counted(rest.length, "more cause"));
}

function meter(parts, whole) {
  const drawn = parts.filter(([, size]) => size).map(([className, size]) => {
    const part = element("i", className);
    part.style.width = `${(100 * size) / whole}%`;
    return part;
  });
  return element("span", "meter", ...drawn);
}

function timeMeter(times, whole) {
  const drawn = meter(survey.kinds.map((kind, index) => [`kind-${kind}`, times[index]]), whole);
  drawn.title = timesInWords(times);
  return drawn;
}

function drawCriticalPath() {
  const section = byId("critical");
  if (!survey.length) return section.append(element("p", "faint", "It has had no work yet."));
  const totals = survey.kinds.map((_, index) => sum(survey.critical.map((run) => run.times[index])));
  const shares = survey.kinds.map((kind, index) =>
    element("span", "key", element("i", `kind-${kind}`), `${kind} ${Math.round((100 * totals[index]) / survey.length)}%`),
  );
  const length = (run) => run.end - run.start;
  const longest = [...survey.critical].sort((one, other) => length(other) - length(one)).slice(0, LONGEST_RUNS_LISTED);
  const listed = survey.critical.filter((run) => longest.includes(run));
  const rest = survey.critical.length - listed.length;
  section.append(
    element("p", "faint small", isLive ? "The longest chain of work so far, in order." : "The chain of work that set the total time, in order."),
    element("div", "whole", timeMeter(totals, survey.length), element("p", "small", ...shares)),
    ...listed.map((run) =>
      element("div", "line", agentLink(rows[run.row]), timeMeter(run.times, length(longest[0])), element("span", "amount", duration(length(run)))),
    ),
    rest ? element("p", "faint small", `The timeline has ${counted(rest, "shorter part")} of it as well.`) : "",
  );
}

function drawCosts() {
  const isPriced = rows[0].cost > 0;
  const weight = (row) => (isPriced ? row.cost : row.tokens);
  const spell = (amount) => (isPriced ? dollars(amount) : grouped(amount));

  function drawBranch(row) {
    const own = row.own[isPriced ? 0 : 1];
    const below = element("div");
    const fold = button("fold", "▸", () => {
      const opens = !below.hasChildNodes();
      fold.textContent = opens ? "▾" : "▸";
      fold.ariaExpanded = opens;
      if (!opens) return below.replaceChildren();
      const dearest = [...row.children].sort((one, other) => weight(other) - weight(one));
      appendInPages(below, dearest, 8, drawBranch, (rest) => `${grouped(rest.length)} more, ${spell(sum(rest.map(weight)))}`);
      below.lastChild.style.marginLeft = below.lastChild.matches(".more") ? `${row.depth * 14 + 32}px` : "";
    });
    fold.disabled = !row.children.length;
    const label = row.items ? button("link", row.label, () => fold.click()) : agentLink(row, row.label);
    const name = element("span", "name", fold, label, row.children.length && element("span", "faint small", grouped(row.agents)));
    name.style.paddingLeft = `${row.depth * 14}px`;
    const parts = [["kind-model", own], ["kind-cell", weight(row) - own]];
    const line = element("div", "line", name, meter(parts, weight(rows[0]) || 1), element("span", "amount", spell(weight(row))));
    line.title = `${counted(row.agents, "agent")}, ${counted(row.tokens, "token")}`;
    if (!row.depth) fold.click();
    return element("div", "", line, below);
  }

  const unit = isPriced ? "" : "In tokens, as no price is known. ";
  byId("costs").append(element("p", "faint small", `${unit}The strong part of a bar is the agent's own.`), drawBranch(rows[0]));
}

drawHeading();
drawFailures();
drawCriticalPath();
drawCosts();
drawShortcuts();
