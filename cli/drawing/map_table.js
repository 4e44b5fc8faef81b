// Draw the table of a map's rows, and search it.

const ROWS_PER_PAGE = 25;
const LONG_CELL_CHARACTERS = 50;

class MapTable {
  rows = [];
  shown = ROWS_PER_PAGE;

  constructor() {
    const redrawWith = (count) => {
      this.shown = count;
      this.drawRows();
    };
    byId("find-rows").addEventListener("input", () => redrawWith(ROWS_PER_PAGE));
    byId("only-failed").addEventListener("change", () => redrawWith(ROWS_PER_PAGE));
    byId("more-rows").addEventListener("click", () => redrawWith(this.shown + Math.min(4 * this.shown, 500)));
  }

  // With `openAgent`, a row's number is a link to the agent that ran it.
  show(map, total, name, openAgent) {
    const hasErrors = map.counts.failed > 0;
    this.openAgent = openAgent;
    this.rows = map.rows.map((row) => {
      const cells = [
        [String(row.index), "faint"],
        ...map.inputs.map((name) => [Object.hasOwn(row.item, name) ? row.item[name] : "", ""]),
        ...map.outputs.map((name) => [Object.hasOwn(row.result, name) ? row.result[name] : "", "output"]),
        ...(hasErrors ? [[row.error ?? "", "error"]] : []),
      ];
      return { cells, agent: row.agent, hasFailed: row.error !== null, text: cells.map(([text]) => text).join("\n").toLowerCase() };
    });
    const headings = [["row", "faint"], ...map.inputs.map((name) => [name, ""]), ...map.outputs.map((name) => [name, "output"])];
    if (hasErrors) headings.push(["error", "error"]);
    else byId("only-failed").checked = false;
    byId("only-failed").parentElement.hidden = !hasErrors;
    byId("row-table").querySelector("thead").replaceChildren(this.drawRow("th", { cells: headings }));
    this.drawRows();

    const [count, failed] = [this.rows.length, this.rows.filter((row) => row.hasFailed).length];
    const firstRows = `the first ${formatNumber(count - failed)}${failed ? `, and the first ${formatNumber(failed)} that failed` : ""}`;
    const notes = [
      count < total && `The table and its search have ${formatNumber(count)} of ${pluralize(total, "row")}: ${firstRows}. The counts above cover every row.`,
      map.lacks_columns && "Some columns are left out.",
      "Long cells are shortened.",
      name && `For everything, run: shoal results ${name}`,
    ];
    setText(byId("rows-note"), notes.filter(Boolean).join(" "));
  }

  drawRow(tag, { cells, agent }) {
    const drawText = (text) => element("div", text.length > LONG_CELL_CHARACTERS ? "long" : "", text);
    const drawn = element("tr", "", ...cells.map(([text, className]) => element(tag, className, drawText(text))));
    if (agent && this.openAgent) drawn.firstChild.replaceChildren(button("link", cells[0][0], () => this.openAgent(agent)));
    return drawn;
  }

  drawRows() {
    const words = byId("find-rows").value.toLowerCase().split(/\s+/);
    const matching = this.rows.filter((row) => (row.hasFailed || !byId("only-failed").checked) && words.every((word) => row.text.includes(word)));
    setText(byId("matches"), matching.length === this.rows.length ? "" : `${formatNumber(matching.length)} of ${pluralize(this.rows.length, "row")}`);
    byId("row-table").querySelector("tbody").replaceChildren(...matching.slice(0, this.shown).map((row) => this.drawRow("td", row)));
    byId("more-rows").hidden = matching.length <= this.shown;
    setText(byId("more-rows"), pluralize(matching.length - this.shown, "more row"));
  }
}

const mapTable = new MapTable();
