// DOM helpers and links. Ids and descriptions enter the page only as text nodes and attribute values.

const COLORS = { query: "#2b6cb0", target: "#dd6b20" };
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const getElement = (id) => document.getElementById(id);
const setContent = (id, ...children) => getElement(id).replaceChildren(...children);
const formatCount = (count) => count.toLocaleString("en");
const createHtml = (tag, ...content) => populateElement(document.createElement(tag), ...content);
const createSvg = (tag, ...content) => populateElement(document.createElementNS(SVG_NAMESPACE, tag), ...content);
const createParagraphs = (lines) => lines.filter(Boolean).map((line) => createHtml("p", {}, line));

function populateElement(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Returns a span for each run of `characters` for whose indices `getClass` returns the same class. */
function createRuns(characters, getClass) {
  const runs = [];
  for (const [index, character] of characters.entries()) {
    const name = getClass(index);
    if (runs.at(-1)?.name !== name) runs.push({ name, text: "" });
    runs.at(-1).text += character;
  }
  return runs.map(({ name, text }) => createHtml("span", { class: name }, text));
}

function createLegendEntry({ label, color }) {
  return createHtml("span", { class: "legend-entry" }, createHtml("span", { style: `color:${color}` }, "■ "), label);
}

/** Calls `handler` when `element` is clicked, or has the focus while Enter is pressed. */
function makeClickable(element, handler) {
  element.tabIndex = 0;
  element.onclick = handler;
  element.onkeydown = (event) => {
    if (event.key === "Enter") handler();
  };
  return element;
}

const UNIPROT_ACCESSION = "[OPQ]\\d[A-Z\\d]{3}\\d|[A-NR-Z]\\d(?:[A-Z][A-Z\\d]{2}\\d){1,2}";
const MODEL_ID = new RegExp(`^(?:AF-)?(${UNIPROT_ACCESSION})(?:-F\\d+(?:-model_v\\d+)?)?$`);
const PDB_ID = /^(?:pdb)?([1-9](?!\d{3})[a-z\d]{3})(?:[a-z]|[:_-]\w+)?$|^d([1-9][a-z\d]{3})[\w.]\w$/i;
const RANGE_SUFFIX = /:-?\d+[a-z]?(?:-|\.\.)[^:]+$/i;

/** Returns links to the public databases whose id format `id` has. */
function createLinks(id) {
  const createLink = (label, href) => createHtml("a", { href, target: "_blank", rel: "noreferrer" }, label);
  const entryId = id.replace(RANGE_SUFFIX, "");
  const accession = entryId.match(MODEL_ID)?.[1];
  if (accession) {
    return [
      createLink("AlphaFold DB", `https://alphafold.ebi.ac.uk/entry/${accession}`),
      createLink("UniProt", `https://www.uniprot.org/uniprotkb/${accession}`),
    ];
  }
  const match = entryId.match(PDB_ID);
  return match ? [createLink("PDB", `https://www.rcsb.org/structure/${(match[1] ?? match[2]).toUpperCase()}`)] : [];
}

/** Returns a test of whether some texts contain every word of `searchText`, in any case. */
function createTextMatcher(searchText) {
  const words = searchText.toLowerCase().match(/\S+/g) ?? [];
  return (...texts) => {
    const text = texts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

const ROWS_PER_PAGE = 25;

/** Shows one page of items in the table body `id`, with the controls `id`-previous, `id`-next and `id`-range. */
class Paginator {
  constructor(id, emptyText, createRow) {
    Object.assign(this, { id, emptyText, createRow });
    getElement(`${id}-previous`).onclick = () => this.showPage(this.pageIndex - 1);
    getElement(`${id}-next`).onclick = () => this.showPage(this.pageIndex + 1);
  }

  showItems(items, pageIndex = 0) {
    this.items = items;
    this.showPage(pageIndex);
  }

  showPage(pageIndex) {
    this.pageIndex = pageIndex;
    const start = pageIndex * ROWS_PER_PAGE;
    const items = this.items.slice(start, start + ROWS_PER_PAGE);
    const range = `${formatCount(start + 1)}–${formatCount(start + items.length)} of ${formatCount(this.items.length)}`;
    setContent(`${this.id}-range`, items.length ? range : this.emptyText);
    getElement(`${this.id}-previous`).disabled = pageIndex === 0;
    getElement(`${this.id}-next`).disabled = start + items.length >= this.items.length;
    setContent(this.id, ...items.map(this.createRow));
  }
}
