// List the swarms, each with its owner and its spending against its budget.

const NEAR_BUDGET_SHARE = 0.8;
const MAX_WANTED_SWARMS = 100;

const swarmItems = new Map();

// Return the budgets that a swarm has, each as what it has used, its limit and the share of that.
function budgetsOf(swarm) {
  const { max_cost: cost, max_tokens: tokens } = swarm.summary?.limits ?? {};
  return {
    cost: cost && { used: dollars(swarm.cost), limit: dollars(cost), share: swarm.cost / cost },
    tokens: tokens && { used: compactNumber(swarm.tokens), limit: `${compactNumber(tokens)} tokens`, share: swarm.tokens / tokens },
  };
}

function budgetMeter({ share }) {
  const bar = meter([[share >= NEAR_BUDGET_SHARE ? "paused" : "running", Math.min(share, 1)]], 1);
  bar.classList.add("budget");
  bar.title = `${Math.round(100 * share)}% of the budget`;
  return bar;
}

function drawSwarmItem(swarm) {
  const [budget] = Object.values(budgetsOf(swarm)).filter(Boolean).sort((one, other) => other.share - one.share);
  const facts = swarm.state === "loading" ? [] : [swarm.summary?.owner, pluralize(swarm.agents, "agent")];
  return [
    element("b", "", swarm.name),
    element("span", `state small ${swarm.state}`, swarm.state),
    element("span", "faint small", facts.filter(Boolean).join(" · ") || "…"),
    element("span", "small", budget ? `${budget.used} / ${budget.limit}` : spending(swarm)),
    budget && budgetMeter(budget),
  ];
}

function drawSwarmList() {
  const words = byId("find-swarms").value.toLowerCase().split(/\s+/);
  const swarms = [...board.swarms.values()].sort((one, other) => one.position - other.position);
  for (const [id, item] of swarmItems) if (!board.swarms.has(id) && swarmItems.delete(id)) item.remove();
  let next = byId("swarm-list").firstChild;
  for (const swarm of swarms) {
    if (!swarmItems.has(swarm.id)) swarmItems.set(swarm.id, button("swarm", "", () => openSwarm(swarm.id)));
    const [item, isOpen] = [swarmItems.get(swarm.id), swarm.id === place.swarm];
    const searched = `${swarm.name} ${swarm.summary?.owner ?? ""} ${swarm.state}`.toLowerCase();
    Object.assign(item, { hidden: !words.every((word) => searched.includes(word)), ariaCurrent: isOpen, tabIndex: isOpen ? 0 : -1 });
    drawIfChanged(item, { ...swarm, position: 0 }, () => drawSwarmItem(swarm));
    if (item === next) next = item.nextSibling;
    else byId("swarm-list").insertBefore(item, next);
  }
  setText(byId("swarms-note"), board.older ? `${pluralize(board.older, "older swarm")} not listed` : "");
}

function openSwarm(swarm) {
  const view = place.view === "timeline" ? "timeline" : "tree";
  goTo(swarm === place.swarm ? { view } : { swarm, view, agent: null, map: null });
}

// Return the swarms that have not been read yet, and are on the screen or might match the filter.
function wantedSwarms() {
  const box = byId("swarm-list").getBoundingClientRect();
  const isVisible = (item) => item.offsetParent && item.getBoundingClientRect().bottom > box.top && item.getBoundingClientRect().top < box.bottom;
  const wanted = [...swarmItems].filter(([id, item]) => board.swarms.get(id).state === "loading" && (byId("find-swarms").value || isVisible(item)));
  return wanted.slice(0, MAX_WANTED_SWARMS).map(([id]) => id);
}

byId("find-swarms").addEventListener("input", drawSwarmList);
byId("swarms").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [byId("find-swarms"), ...byId("swarm-list").querySelectorAll(".swarm:not([hidden])")];
  stops[stops.indexOf(event.target) + step]?.focus();
});
