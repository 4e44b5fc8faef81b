// Format numbers, times and money.

function formatNumber(number) {
  return number.toLocaleString("en-US");
}

function pluralize(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${+(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min${seconds % 60 ? ` ${seconds % 60} s` : ""}`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

function dollars(cost) {
  const digits = cost && cost < 0.1 ? (cost < 0.001 ? 5 : 3) : 2;
  return `$${cost.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function formatDate(seconds) {
  return new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

function nodeName(id) {
  return id?.slice(0, 8) || "not recorded";
}

function compactNumber(number) {
  return number.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
}

function roughDuration(seconds) {
  return seconds < 1 ? "<1 s" : duration(1000 * (seconds < 600 ? Math.round(seconds) : 60 * Math.round(seconds / 60)));
}

// A cost is in tokens if the model has no known price.
function spending({ cost, tokens }) {
  return cost ? dollars(cost) : tokens ? `${compactNumber(tokens)} tokens` : "";
}
