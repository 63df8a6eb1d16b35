// The hits that the user has selected, over all queries, and their downloads.

/** Formats a value as hits.tsv does: text that a spreadsheet would run as a formula gets a leading apostrophe. */
function formatTsvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const escaped = value.replace(/[\x00-\x1f]/g, (character) => JSON.stringify(character).slice(1, -1));
  const guarded = /^\s*[=+\-@]/.test(escaped) ? `'${escaped}` : escaped;
  return guarded.includes('"') ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function downloadLines(fileName, lines) {
  const url = URL.createObjectURL(new Blob(lines.map((line) => `${line}\n`), { type: "application/octet-stream" }));
  createHtml("a", { href: url, download: fileName }).click();
  URL.revokeObjectURL(url);
}

class HitSelection {
  hits = new Set();

  /** Downloads list the hits in the order of `queryIds`, and then by rank. Each of `columns` has a `name` and a `key`. */
  constructor(queryIds, columns) {
    this.columns = columns;
    this.queryIndices = new Map(queryIds.map((id, index) => [id, index]));
    getElement("download-table").onclick = () => this.downloadTable();
    this.updateHits([], false);
  }

  updateHits(hits, isSelected) {
    for (const hit of hits) {
      if (isSelected) this.hits.add(hit);
      else this.hits.delete(hit);
    }
    setContent("selection-count", `${formatCount(this.hits.size)} selected`);
    for (const id of ["clear-selection", "download-table"]) getElement(id).disabled = !this.hits.size;
  }

  downloadTable() {
    const getQueryIndex = (hit) => this.queryIndices.get(hit.query);
    const hits = [...this.hits].sort((left, right) => getQueryIndex(left) - getQueryIndex(right) || left.rank - right.rank);
    const header = this.columns.map(({ name }) => name);
    const rows = hits.map((hit) => this.columns.map(({ key }) => hit[key]));
    downloadLines("selected-hits.tsv", [header, ...rows].map((cells) => cells.map(formatTsvCell).join("\t")));
  }
}
