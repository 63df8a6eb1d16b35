// The hits stacked under the query, with a column for each of its residues, and the conservation of each column.

const RULER_STEP = 10;

/** Returns a line with the label of every tenth residue, which starts in that residue's column. */
function formatRuler(chain) {
  let line = "";
  for (const [index, label] of decodeLabels(chain).entries()) {
    if (Number(label) % RULER_STEP === 0 && line.length <= index) line = `${line.padEnd(index)}${label} `;
  }
  return line;
}

/** Draws the fraction of `rows` that are aligned at each residue of `sequence`, and the fraction that have that residue. */
function createConservationBars(sequence, rows) {
  const createBars = (name, fill, isCounted) => {
    const heights = Array.from(sequence, (letter, index) => rows.filter((row) => isCounted(row[index], letter)).length);
    return createSvg("path", { id: name, fill, d: `M0 0${heights.map((height) => `V${-height}h1`).join("")}V0` });
  };
  const viewBox = `0 ${-rows.length} ${sequence.length} ${rows.length}`;
  return createSvg("svg", { viewBox, preserveAspectRatio: "none", style: `width:${sequence.length}ch` },
    createBars("aligned-counts", lightenColor(COLORS.query), (letter) => letter !== "-"),
    createBars("identical-counts", COLORS.query, isIdentical));
}

const isIdentical = (letter, queryLetter) => letter === queryLetter && letter !== "X";

class StackedAlignment {
  /** `onActivate` is called with the hit whose row is clicked. */
  constructor(targets, onActivate) {
    Object.assign(this, { targets, onActivate });
    this.paginator = new Paginator("stack", "No hits", (hit) => this.createHitRow(hit));
    getElement("stack-source").onchange = () => this.updateRows();
    getElement("download-stack").onclick = () => this.downloadFasta();
  }

  showHits(query, matchingHits, selectedHits) {
    Object.assign(this, { query, matchingHits, selectedHits, siteIndices: getSiteIndices(query) });
    this.updateRows();
  }

  updateRows() {
    const { id, chain } = this.query;
    const requestedHits = getElement("stack-source").value === "selected" ? this.selectedHits : this.matchingHits;
    this.hits = requestedHits.filter(hasStructure);
    const createRow = (label, ...content) =>
      createHtml("tr", {}, createHtml("th", { class: "text", title: label }, label), createHtml("td", { class: "sequence" }, ...content));
    setContent("stack-header",
      createRow("", formatRuler(chain)),
      createRow("Conservation", createConservationBars(chain.sequence, this.hits.map((hit) => this.getStackedRow(hit)))),
      createRow("", ...createRuns([...chain.secondary], (index) => chain.secondary[index])),
      createRow(id, ...createRuns([...chain.sequence], (index) => (this.siteIndices.has(index) ? "site" : ""))));
    this.paginator.showItems(this.hits);
    getElement("download-stack").disabled = !this.hits.length;
    setContent("stack-caption",
      `The bars count ${formatCount(this.hits.length)} hits: pale for those aligned at a residue, and dark for those that have it.`,
      requestedHits.length > this.hits.length
        ? ` The alignments of ${formatCount(requestedHits.length - this.hits.length)} more are only in hits.parquet.` : "");
  }

  /** Scrolls so that the query's residue at `index` is near the left edge. */
  scrollToResidue(index) {
    const residueWidth = getElement("aligned-counts").ownerSVGElement.clientWidth / this.query.chain.sequence.length;
    getElement("stack-scroll").scrollLeft = (index - RULER_STEP) * residueWidth;
  }

  /** Returns the target's letter, or a gap, for each residue of the query. */
  getStackedRow(hit) {
    if (!hit.stackedRow) {
      const { sequence } = this.targets.get(hit.target);
      hit.stackedRow = Array(hit.query_length).fill("-");
      for (const [queryIndex, targetIndex] of listAlignedPairs(hit)) hit.stackedRow[queryIndex] = sequence[targetIndex];
    }
    return hit.stackedRow;
  }

  createHitRow(hit) {
    const letters = this.getStackedRow(hit);
    const getClass = (index) => {
      if (isIdentical(letters[index], this.query.chain.sequence[index])) return this.siteIndices.has(index) ? "site" : "identical";
      return this.siteIndices.has(index) ? "changed-site" : letters[index] === "-" ? "L" : "";
    };
    const label = `${formatRecordId(hit)} ${hit.description}`.trim();
    return makeClickable(createHtml("tr", {},
      createHtml("th", { class: "text", title: label }, label),
      createHtml("td", { class: "sequence" }, ...createRuns(letters, getClass))), () => this.onActivate(hit));
  }

  downloadFasta() {
    const formatHeader = (id) => `>${id.replace(/\s+/g, "_")}`;
    downloadLines("stacked-hits.fasta", [
      formatHeader(this.query.id), this.query.chain.sequence,
      ...this.hits.flatMap((hit) => [formatHeader(formatRecordId(hit)), this.getStackedRow(hit).join("")]),
    ]);
  }
}

const formatRecordId = (hit) => (hit.alignment_number > 1 ? `${hit.target}#${hit.alignment_number}` : hit.target);
