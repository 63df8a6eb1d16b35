// The first page, with each query's best hit, and the page of one query, over the data that report.py embeds.

const BEST_HIT_COLUMNS = COLUMNS
  .filter(({ key, isHidden }) => key !== "rank" && !isHidden)
  .map((column) => (column.key === "target" ? { ...column, label: "Best hit" } : column));

async function loadData() {
  const binary = atob(getElement("data").textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Returns the description of `query`, unless that only repeats its id, and its organism. */
function formatQueryName({ id, chain }) {
  return formatName({ ...chain, description: chain.description === id.replace(RANGE_SUFFIX, "") ? "" : chain.description });
}

class Report {
  constructor(data) {
    this.data = data;
    this.targets = new Map(data.targets);
    this.selection = new HitSelection(data.queries.map(({ id }) => id), [...data.columns, ...data.metadata]);
    this.superposition = new Superposition(this.targets, data.unitsPerAngstrom);
    this.stack = new StackedAlignment(this.targets, (hit) => this.showHit(hit));
    this.hitTable = new HitTable(
      createMetadataColumns(data.metadata), this.selection, (hit) => this.showHit(hit), () => this.showHitSets());
    this.showSearchSummary();
    this.listQueries();
    getElement("query").onchange = () => this.showSelectedPage();
    this.showSelectedPage();
  }

  showSearchSummary() {
    const { name, sentences, isExhaustive, queries, queryCount, version, engine, funnel, timeline } = this.data;
    document.title = `${name} · dali-prefilter`;
    setContent("run-name", name);
    setContent("run-summary", ...createParagraphs([
      ...sentences,
      isExhaustive && "The search was exhaustive.",
      queryCount > queries.length
        && `This page has the first ${formatCount(queries.length)} of ${formatCount(queryCount)} queries; hits.parquet has all.`,
      `Version ${version}, with the ${engine} engine.`,
    ]));
    setContent("run-funnel", ...createFunnel(funnel));
    showTimeline(timeline);
  }

  /** Fills the query selector and the first page. A report of one query has no first page. */
  listQueries() {
    const { queries } = this.data;
    const options = queries.map(({ id, hitCount }, value) =>
      createHtml("option", { value }, `${id} (${formatCount(hitCount)} ${hitCount === 1 ? "hit" : "hits"})`));
    if (queries.length > 1) options.unshift(createHtml("option", { value: "" }, `All ${formatCount(queries.length)} queries`));
    setContent("query", ...options);

    const items = queries.map((query, index) => {
      const bestIndex = query.rows.identical.findIndex((isCopy, row) => !isCopy && !(query.rows.alignment_number?.[row] > 1));
      return { query, index, bestHit: bestIndex < 0 ? null : decodeHit(query, bestIndex) };
    });
    const columns = dropEmptyColumns(BEST_HIT_COLUMNS, items.map(({ bestHit }) => bestHit).filter(Boolean));
    setContent("query-columns", ...[{ label: "Query", isText: true }, { label: "Hits" }, ...columns].map(createHeaderCell));
    const paginator = new Paginator("queries", "No queries", (item) => this.createQueryRow(item, columns));
    getElement("query-filter").oninput = () => {
      const matchesText = createTextMatcher(getElement("query-filter").value);
      paginator.showItems(items.filter(({ query, bestHit }) =>
        matchesText(query.id, formatQueryName(query), bestHit?.target, formatName(bestHit ?? {}))));
    };
    paginator.showItems(items);
  }

  createQueryRow({ query, index, bestHit }, columns) {
    const row = createHtml("tr", {},
      createHtml("td", { class: "text", title: query.id }, query.id, createHtml("div", { class: "caption" }, formatQueryName(query))),
      createHtml("td", {}, formatCount(query.hitCount)),
      ...columns.map((column) => (bestHit ? createHitCell(bestHit, column, query.sites) : createHtml("td", {}, ""))));
    return makeClickable(row, () => {
      getElement("query").value = index;
      this.showSelectedPage();
    });
  }

  showSelectedPage() {
    const query = this.data.queries[getElement("query").value];
    getElement("query-list").hidden = Boolean(query);
    getElement("query-page").hidden = !query;
    if (query) this.showQuery(query);
  }

  showQuery(query) {
    this.query = query;
    // Decoded once, since the selection identifies hits by object.
    query.hits ??= query.rows.target.map((_, index) => decodeHit(query, index));
    const { hits } = query;
    const [countSentence, ...auditSentences] = query.sentences;
    setContent("query-name", query.id, ...createLinks(query.id));
    setContent("query-summary", ...createParagraphs([
      formatQueryName(query),
      `${formatCount(query.chain.sequence.length)} residues. ${countSentence}`,
      query.sites.length && `Sites: ${query.sites.map(formatSite).join(", ")}.`,
      ...auditSentences,
    ]));
    setContent("query-funnel", ...createFunnel(query.funnel));
    setContent("curve", createZCurve(query.curve, query.elbow));
    setContent("truncation",
      query.hitCount > hits.length
        ? `This table has the best ${formatCount(hits.length)} of ${formatCount(query.hitCount)} hits; hits.parquet has all. ` : "",
      query.details.length < hits.length ? `The best ${formatCount(query.details.length)} have an alignment and a 3D view here.` : "");
    this.activeHit = hits.find((hit) => hasStructure(hit) && !hit.identical) ?? hits[0];
    getElement("stack-panel").hidden = !hits.length;
    showPair(query, this.activeHit, this.targets);
    this.hitTable.showHits(query, this.activeHit);
    this.stack.scrollToResidue(this.activeHit?.queryStart ?? 0);
  }

  getSelectedHits() {
    return this.query.hits.filter((hit) => this.selection.hits.has(hit));
  }

  /** Updates the views of the hits that pass the filters or are selected. */
  showHitSets() {
    const selectedHits = this.getSelectedHits();
    this.stack.showHits(this.query, this.hitTable.matchingHits, selectedHits);
    this.superposition.showHits(this.query, this.activeHit, selectedHits);
  }

  showHit(hit) {
    this.activeHit = hit;
    this.hitTable.markActiveHit(hit);
    showPair(this.query, hit, this.targets);
    this.superposition.showHits(this.query, hit, this.getSelectedHits());
  }
}

loadData().then((data) => {
  new Report(data);
  document.body.dataset.ready = "true";
});
