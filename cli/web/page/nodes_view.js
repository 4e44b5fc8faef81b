// Show the cluster's nodes, and what its agents are waiting for.

const NODES_MILLISECONDS = 2000;

function drawNode(node) {
  const labels = Object.entries(node.labels).map(([name, value]) => `${name}=${value}`);
  const resources = Object.entries(node.resources).map(([name, amount]) => (name === "memory" ? `${(amount / 2 ** 30).toFixed(1)} GiB` : `${amount} ${name}`));
  const load = meter([["running", Math.min(node.running, node.max_running)]], node.max_running || 1);
  load.classList.add("budget");
  return element(
    "div",
    "node-card",
    element("div", "bar", element("h2", "", nodeName(node.id)), badge(node.reason ? "paused" : "done", node.state), element("span", "faint", node.address, node.head && " · head")),
    element("p", "", figure(formatNumber(node.running), `of ${formatNumber(node.max_running)} running`), figure(formatNumber(node.loaded), "loaded")),
    load,
    node.reason && element("p", "reason paused", node.reason),
    element("p", "faint small", [...resources, ...labels].join(" · ")),
  );
}

function drawNodes({ trouble, waits, nodes }) {
  return [
    trouble && element("p", "reason paused", trouble),
    ...waits.map((wait) => element("p", "reason queued", `${pluralize(wait.agents, "agent")}: ${wait.reason}`)),
    element("div", "node-cards", ...nodes.map(drawNode)),
  ];
}

async function refreshNodes() {
  if (place.view !== "nodes" || document.hidden) return;
  const status = await call("nodes").catch(showViewError);
  if (!status) return;
  const work = status.working === null ? [] : [`${pluralize(status.working, "swarm")} working`, `${pluralize(status.queued, "agent")} queued`];
  setText(byId("daemon"), [`Shoal ${status.version}`, pluralize(status.nodes.length, "node"), ...work].join(" · "));
  drawIfChanged(byId("node-list"), status, () => drawNodes(status));
}

const pollNodes = repeat(refreshNodes, NODES_MILLISECONDS);
