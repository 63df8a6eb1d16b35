// The hit table of one query: filtered, sorted and paginated.

/** Compares the values of two cells. An empty one is last in either direction. */
function compareValues(left, right, sign) {
  const [isLeftEmpty, isRightEmpty] = [(left ?? "") === "", (right ?? "") === ""];
  return isLeftEmpty || isRightEmpty ? isLeftEmpty - isRightEmpty : sign * ((left > right) - (left < right));
}

class HitTable {
  sortColumn = COLUMNS[0];
  isAscending = true;

  /** `onActivate` is called with the hit whose row is clicked, and `onChange` when other hits match or are selected. */
  constructor(metadataColumns, selection, onActivate, onChange) {
    Object.assign(this, { selection, onActivate, onChange });
    this.paginator = new Paginator("hits", "No hits", (hit) => this.createRow(hit));
    this.searchedKeys = ["target", "description", "organism", ...metadataColumns.filter(({ isText }) => isText).map(({ key }) => key)];
    this.allColumns = [...COLUMNS, ...metadataColumns].map((column) => {
      const checkbox = createHtml("input", { id: `show-${column.key}`, type: "checkbox" });
      checkbox.checked = !column.isHidden;
      checkbox.onchange = () => this.showColumns();
      return { ...column, checkbox, element: createHtml("label", {}, checkbox, ` ${column.label}`) };
    });
    this.filters = [...NUMERIC_FILTERS, ...metadataColumns.filter(({ isText }) => !isText)].map((filter) => {
      const attributes = { id: `filter-${filter.key}`, type: "number", min: 0, max: filter.max ?? "", step: filter.step };
      const input = createHtml("input", attributes);
      input.oninput = () => this.updateRows();
      return { ...filter, input, element: createHtml("label", {}, `${filter.label} ${filter.isMaximum ? "≤" : "≥"} `, input) };
    });
    getElement("hit-filter").oninput = () => this.updateRows();
    getElement("select-matching").onclick = () => this.changeSelection(this.matchingHits, true);
    getElement("clear-selection").onclick = () => this.changeSelection([...selection.hits], false);
  }

  showHits({ hits, sites }, activeHit) {
    Object.assign(this, { hits, sites, activeHit });
    this.availableColumns = dropEmptyColumns(this.allColumns, hits);
    this.availableFilters = dropEmptyColumns(this.filters, hits);
    setContent("column-choices", ...this.availableColumns.map(({ element }) => element));
    setContent("numeric-filters", ...this.availableFilters.map(({ element }) => element));
    this.updateRows();
  }

  /** Filters and sorts the hits, and shows the first page. */
  updateRows() {
    const matchesText = createTextMatcher(getElement("hit-filter").value);
    const bounds = this.availableFilters
      .map(({ key, isMaximum, input }) => ({ key, isMaximum, limit: input.valueAsNumber }))
      .filter(({ limit }) => !Number.isNaN(limit));
    const isWithinBounds = (hit) => bounds.every(({ key, isMaximum, limit }) =>
      hit[key] !== null && (isMaximum ? hit[key] <= limit : hit[key] >= limit));
    const key = this.sortColumn.sortKey ?? this.sortColumn.key;
    const sign = this.isAscending ? 1 : -1;
    this.matchingHits = this.hits.filter((hit) => isWithinBounds(hit) && matchesText(...this.searchedKeys.map((name) => hit[name])));
    this.matchingHits.sort((left, right) => compareValues(left[key], right[key], sign));
    setContent("select-matching", `Select all ${formatCount(this.matchingHits.length)}`);
    getElement("select-matching").disabled = !this.matchingHits.length;
    this.showColumns(0);
    this.onChange();
  }

  /** Draws the header and one page of rows, with the columns that are ticked. */
  showColumns(pageIndex = this.paginator.pageIndex) {
    this.columns = this.availableColumns.filter(({ checkbox }) => checkbox.checked);
    setContent("columns", createHtml("th", { "aria-label": "Selected" }), ...this.columns.map((column) => this.createSortHeader(column)));
    this.paginator.showItems(this.matchingHits, pageIndex);
  }

  changeSelection(hits, isSelected) {
    this.selection.updateHits(hits, isSelected);
    this.showColumns();
    this.onChange();
  }

  markActiveHit(hit) {
    this.activeHit = hit;
    for (const row of getElement("hits").children) row.classList.toggle("active", Number(row.dataset.rank) === hit?.rank);
  }

  createSortHeader(column) {
    const isSorted = column.key === this.sortColumn.key;
    const direction = this.isAscending ? "ascending" : "descending";
    const cell = populateElement(createHeaderCell(column), { "aria-sort": isSorted ? direction : "none" });
    return makeClickable(cell, () => {
      this.isAscending = isSorted ? !this.isAscending : Boolean(column.ascending);
      this.sortColumn = column;
      this.updateRows();
    });
  }

  createRow(hit) {
    const checkbox = createHtml("input", { type: "checkbox", "aria-label": `Select ${hit.target}` });
    checkbox.checked = this.selection.hits.has(hit);
    checkbox.onclick = (event) => {
      event.stopPropagation();
      this.selection.updateHits([hit], checkbox.checked);
      this.onChange();
    };
    const cells = this.columns.map((column) => createHitCell(hit, column, this.sites));
    const row = createHtml("tr", { "data-rank": hit.rank }, createHtml("td", {}, checkbox), ...cells);
    row.classList.toggle("above-elbow", hit.above_elbow);
    row.classList.toggle("active", hit === this.activeHit);
    return makeClickable(row, () => this.onActivate(hit));
  }
}
