// Follow one agent's transcript, including the reply or the cell's output that is still arriving.

const FIRST_EVENTS = 300;
const MAX_EVENTS_BACK = 20_000;
const RETRY_MILLISECONDS = 1500;
const END_PIXELS = 40;

class Transcript {
  // The offset of the next event, and of the last one that ended a reply or a cell.
  offset = null;
  endedAt = -1;
  draft = null;
  progress = null;
  following = null;
  error = null;
  // Whether to stay at the first entry while the log is being read, instead of scrolling to its end.
  keepsPosition = false;

  // Start `last` events from the end. `onChange` is called when there is new progress.
  constructor(agent, last, onChange) {
    Object.assign(this, { agent, last, onChange });
    byId("earlier").hidden = true;
    byId("entries").replaceChildren();
    byId("draft").replaceChildren();
  }

  // Follow until `stop` is called. After a lost connection, continue from the same event.
  async follow() {
    if (this.following) return;
    const { signal } = (this.following = new AbortController());
    while (!signal.aborted) {
      try {
        for await (const items of stream("transcript", { agent: this.agent, offset: this.offset, last: this.last }, signal)) {
          if (!signal.aborted) this.add(items);
        }
      } catch (error) {
        if (!signal.aborted) this.fail(error);
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }

  stop() {
    this.following?.abort();
    this.following = null;
  }

  fail(error) {
    this.error = error.type ? error.message : "the connection was lost";
    this.onChange();
  }

  add(items) {
    const [view, entries] = [byId("transcript"), byId("entries")];
    const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < END_PIXELS;
    this.error = null;
    for (const item of items) {
      if (item.kind === "progress") this.progress = item;
      else if (item.kind === "draft") this.draft = item;
      else {
        if (this.offset === null) byId("earlier").hidden = !item.offset || this.last >= MAX_EVENTS_BACK;
        this.offset = item.offset + 1;
        if (item.ends_draft) this.endedAt = item.offset;
        entries.append(...item.entries.map(drawEntry));
      }
    }
    while (wasAtEnd && entries.children.length > 2 * this.last) {
      entries.firstChild.remove();
      byId("earlier").hidden = this.last >= MAX_EVENTS_BACK;
    }
    this.drawDraft();
    this.onChange();
    if (wasAtEnd && !this.keepsPosition) view.scrollTop = view.scrollHeight;
    if (this.progress) this.keepsPosition = false;
  }

  // Drafts and events arrive separately, so a draft can be early or late.
  drawDraft() {
    const { draft } = this;
    const isCurrent = draft && draft.offset > this.endedAt && draft.offset <= this.offset && this.progress?.activity !== "idle";
    const entries = isCurrent ? draft.entries : [];
    drawIfChanged(byId("draft"), [this.agent, entries], () => entries.map(drawEntry));
  }
}
