// Call the server of `shoal web`, once or repeatedly.

// A repeated request waits this many times as long as it takes, so that a large swarm is asked less often.
const PAUSE_FACTOR = 10;
const MAX_PAUSE_MILLISECONDS = 15_000;

// An error's `type` is the name of Shoal's error, or "NoServer" or "WrongToken".
function failure(type, message) {
  return Object.assign(new Error(message), { type });
}

async function post(name, body, signal) {
  const headers = { authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem("token"))}` };
  const response = await fetch(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(() => {
    throw failure("NoServer", "shoal web cannot be reached");
  });
  if (response.ok) return response;
  const { error } = await response.json();
  throw failure(response.status === 401 ? "WrongToken" : error.type, error.message);
}

async function call(name, body = {}) {
  return (await post(name, body)).json();
}

// Yield a stream's items, in lists of those that arrived together.
async function* stream(name, body, signal) {
  const reader = (await post(name, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    const items = lines.map((line) => JSON.parse(line));
    const error = items.at(-1)?.error;
    yield error ? items.slice(0, -1) : items;
    if (error) throw failure(error.type, error.message);
  }
}

// Run `step` again and again, never twice at once. The function that this returns starts the next run early.
function repeat(step, minPause) {
  let wake = () => {};
  (async () => {
    for (let took = 0; ; ) {
      const [began, woken] = [performance.now(), new Promise((resolve) => (wake = resolve))];
      await step().catch(reportError);
      const tookBefore = took;
      took = performance.now() - began;
      const pause = Math.max(minPause, PAUSE_FACTOR * Math.min(took, tookBefore)); // one slow request says little
      setTimeout(wake, document.hidden ? MAX_PAUSE_MILLISECONDS : Math.min(pause, MAX_PAUSE_MILLISECONDS));
      await woken;
    }
  })();
  return () => wake();
}
