// Keep what the page shows in its address, so that Back and Reload work, and keep the token out of the address.

// `view` is "tree", "timeline", "results", "nodes" or "swarms". The others are ids.
const place = { swarm: null, agent: null, map: null, view: "tree" };

// The token is kept for this tab and this port alone.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) sessionStorage.setItem("token", given.get("token"));
  const agent = given.get("agent");
  Object.assign(place, { swarm: agent?.split("-")[0] ?? given.get("swarm"), agent, map: given.get("map"), view: given.get("view") ?? "tree" });
  history.replaceState(null, "", addressOfPlace());
}

function addressOfPlace() {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

function goTo(changes, { replaces = false } = {}) {
  Object.assign(place, changes);
  if (addressOfPlace() !== location.hash) history[replaces ? "replaceState" : "pushState"](null, "", addressOfPlace());
  showPlace();
}
