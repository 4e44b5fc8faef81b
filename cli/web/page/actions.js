// Carry out what the user asks for, confirm it first where that matters, and say how it went.

const TOAST_MILLISECONDS = 3000;
const LONG_TOAST_MILLISECONDS = 12_000;
const LIMIT_NAMES = {
  max_cost: "cost, in dollars",
  max_tokens: "tokens",
  max_turns: "turns",
  max_time: "time, in seconds",
  max_steps: "steps for each assignment",
  max_agents: "agents",
  max_depth: "depth",
};

let toastTimer;

// `state` gives the colour. Anything but plain success stays for longer.
function toast(text, state) {
  Object.assign(byId("toast"), { hidden: false, className: state });
  setText(byId("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), state === "done" ? TOAST_MILLISECONDS : LONG_TOAST_MILLISECONDS);
}

// Make a call, and return whether it succeeded. `control` ignores the user until then, but keeps the focus.
async function act(control, name, body, doneText) {
  if (control.ariaBusy) return false;
  control.ariaBusy = true;
  try {
    const notice = await call(name, body);
    toast(notice ?? doneText, notice ? "paused" : "done");
    return true;
  } catch (error) {
    toast(error.message, "failed");
    return false;
  } finally {
    control.ariaBusy = null;
    pollBoard();
  }
}

// Return whether the user agrees. If `number` is given, the user can also edit it.
function askToConfirm(text, label, number) {
  const dialog = byId("confirm");
  setText(byId("confirm-text"), text);
  setText(byId("confirm-button"), label);
  Object.assign(byId("confirm-number"), { hidden: !number, required: Boolean(number), value: number ?? "" });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

async function stopAgent(control, row) {
  const others = row.agents > 1 ? ` and its ${pluralize(row.agents - 1, "descendant")}` : "";
  if (await askToConfirm(`Stop ${row.path}${others}? The work so far is kept, and can be resumed.`, "Stop")) {
    await act(control, "stop", { agent: row.id }, `Stopped ${row.path}`);
  }
}

async function stopMap(control, row) {
  if (await askToConfirm(`Stop the unfinished items of ${row.path}? Its parent continues without them.`, "Stop")) {
    await act(control, "stop_map", { map_id: row.id }, `Stopped ${row.path}`);
  }
}

// A swarm that has reached a limit would only pause again, so the user is asked for a new one.
async function resumeAgent(control, row) {
  const { limit_reached: name, limits, owner } = board.swarms.get(board.swarm).summary ?? {};
  const warning = `This swarm belongs to ${owner}. If the daemon no longer has that user's keys, you take it over, and it runs with your keys and environment.`;
  if (owner && owner !== board.user && !(await askToConfirm(warning, "Resume"))) return;
  const changed = {};
  if (limits?.[name]) {
    const text = `The swarm has reached its limit on ${LIMIT_NAMES[name]}, which is ${limits[name]}. Resume with this limit:`;
    if (!(await askToConfirm(text, "Resume", 2 * limits[name]))) return;
    changed[name] = byId("confirm-number").valueAsNumber;
  }
  await act(control, "resume", { agent: row.id, limits: changed }, `Resumed ${row.path}`);
}

onClick("cancel", () => byId("confirm").close());
onClick("start-daemon", (control) => act(control, "start_daemon", {}, "Started the daemon"));
