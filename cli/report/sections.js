// Draw the heading, the timeline, the failures, the critical path and the costs.

const LONGEST_RUNS_LISTED = 10;

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function drawHeading() {
  const root = rows[0];
  const about = [report.model, `began ${formatDate(report.began_at)}`, isLive && `as of ${formatDate(report.taken_at)}`];
  document.querySelector("h1").append(badge(report.map ? root.children[0].state : root.state));
  byId("about").append(escapeControls([...about, report.paused && `paused: ${report.paused}`].filter(Boolean).join(" · ")));
  const byState = groupedBy(agents, (row) => row.state);
  byId("figures").append(
    figure(duration(report.length), isLive ? "so far" : "at work"),
    root.cost ? figure(dollars(root.cost), "spent") : "",
    figure(formatNumber(root.tokens), "tokens"),
  );
  if (report.map) return; // it counts its rows instead
  byId("figures").append(
    figure(formatNumber(root.agents), root.agents === 1 ? "agent" : "agents"),
    ...STATES.filter((state) => byState.has(state)).map((state) =>
      badge(state, `${formatNumber(byState.get(state).length)} ${state}`),
    ),
  );
}

function drawTimeline() {
  const timeline = new Timeline((row) => (row.items ? timeline.list.toggle(row) : showTranscript(row)));
  const show = () => timeline.show(rows[0], report, byId("find").value);
  byId("find").addEventListener("input", show);
  show();
}

// Add links to the sections, because the agent's published text comes before them and may be long.
function drawShortcuts() {
  const headings = [...document.querySelectorAll("section h2")].filter((heading) => !heading.closest("[hidden]"));
  const shortcuts = headings.map((heading) => button("link", heading.textContent, () => heading.scrollIntoView()));
  byId("published")?.before(element("nav", "names", ...shortcuts));
}

function drawFailures() {
  const failed = agents.filter((row) => row.state === "failed");
  // Group the reasons that differ only in their numbers or after their first 60 characters.
  const groups = [...groupedBy(failed, (row) => row.doing.replace(/\d+/g, "").slice(0, 60)).values()];
  groups.sort((one, other) => one[0].depth - other[0].depth || other.length - one.length);
  byId("failures").hidden = !failed.length;
  if (report.map) byId("failures").firstChild.textContent = "Failed agents";
  appendInPages(byId("failures"), groups, 5, (group) => {
    const names = element("div", "names");
    appendInPages(names, group, 8, (row) => agentLink(row));
    const cause = element("div", "", element("p", "cause", group[0].doing), names);
    return element("div", "failure", element("b", "", `${formatNumber(group.length)}×`), cause);
  }, (rest) => pluralize(rest.length, "more cause"));
}

function timeMeter(times, total) {
  const bar = meter(report.kinds.map((kind, index) => [`kind-${kind}`, times[index]]), total);
  bar.title = formatTimes(times);
  return bar;
}

function drawCriticalPath() {
  const section = byId("critical");
  if (!report.length) return section.append(element("p", "faint", "It has had no work yet."));
  const totals = report.kinds.map((_, index) => sum(report.critical.map((run) => run.times[index])));
  const shares = report.kinds.map((kind, index) =>
    element("span", "key", element("i", `kind-${kind}`), `${kind} ${Math.round((100 * totals[index]) / report.length)}%`),
  );
  const length = (run) => run.end - run.start;
  const longest = [...report.critical].sort((one, other) => length(other) - length(one)).slice(0, LONGEST_RUNS_LISTED);
  const listed = report.critical.filter((run) => longest.includes(run));
  const rest = report.critical.length - listed.length;
  section.append(
    element("p", "faint small", isLive ? "The longest chain of work so far, in order." : "The chain of work that set the total time, in order."),
    element("div", "whole", timeMeter(totals, report.length), element("p", "small", ...shares)),
    ...listed.map((run) =>
      element("div", "line", agentLink(rows[run.row]), timeMeter(run.times, length(longest[0])), element("span", "amount", duration(length(run)))),
    ),
    rest ? element("p", "faint small", `The timeline has ${pluralize(rest, "shorter part")} of it as well.`) : "",
  );
}

function drawCosts() {
  const isPriced = rows[0].cost > 0;
  const weight = (row) => (isPriced ? row.cost : row.tokens);
  const formatAmount = (amount) => (isPriced ? dollars(amount) : formatNumber(amount));

  function drawBranch(row) {
    const own = row.own[isPriced ? 0 : 1];
    const below = element("div");
    const fold = button("fold", "▸", () => {
      const opens = !below.hasChildNodes();
      fold.textContent = opens ? "▾" : "▸";
      fold.ariaExpanded = opens;
      if (!opens) return below.replaceChildren();
      const byCost = [...row.children].sort((one, other) => weight(other) - weight(one));
      appendInPages(below, byCost, 8, drawBranch, (rest) => `${formatNumber(rest.length)} more, ${formatAmount(sum(rest.map(weight)))}`);
      below.lastChild.style.marginLeft = below.lastChild.matches(".more") ? `${row.depth * 14 + 32}px` : "";
    });
    fold.disabled = !row.children.length;
    const label = row.items ? button("link", labelOf(row), () => fold.click()) : agentLink(row, row.name);
    const name = element("span", "name", fold, label, row.children.length && element("span", "faint small", formatNumber(row.agents)));
    name.style.paddingLeft = `${row.depth * 14}px`;
    const parts = [["kind-model", own], ["kind-cell", weight(row) - own]];
    const line = element("div", "line", name, meter(parts, weight(rows[0]) || 1), element("span", "amount", formatAmount(weight(row))));
    line.title = `${pluralize(row.agents, "agent")}, ${pluralize(row.tokens, "token")}`;
    if (!row.depth) fold.click();
    return element("div", "", line, below);
  }

  const unit = isPriced ? "" : "In tokens, as no price is known. ";
  byId("costs").append(element("p", "faint small", `${unit}The strong part of a bar is the agent's own.`), drawBranch(rows[0]));
}

drawHeading();
drawTimeline();
drawFailures();
drawCriticalPath();
drawCosts();
drawShortcuts();
