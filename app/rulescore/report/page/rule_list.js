// A sortable, paginated table of rules. report.html has its markup, in the macro render_rule_list.

function defineNumberColumn(key, title, getValue, formatValue) {
  return { key, title, isNumeric: true, getValue, renderCell: (rule) => formatValue(getValue(rule)) };
}

function defineTextColumn(key, title, getValue, renderCell) {
  return { key, title, isNumeric: false, getValue, renderCell };
}

const LEFT_TITLE = IS_BY_CUSTOMER ? "If a customer has" : "If a basket has";
const RIGHT_TITLE = data.sequence_window
  ? `the customer tends to buy${WINDOW_SUFFIX}`
  : `${IS_BY_CUSTOMER ? "they tend" : "it tends"} to have`;
const POSITIVE_COLUMNS = [
  defineTextColumn("left", LEFT_TITLE, formatLeftSide, (rule) => describeLeftSide(rule, createItemLink)),
  defineTextColumn("right", RIGHT_TITLE, formatRightSide, (rule) => describeRightSide(rule, createItemLink)),
  defineNumberColumn("confidence", "Confidence", (rule) => rule.confidence, formatPercent),
  defineNumberColumn("lift", "Lift", (rule) => rule.lift, formatRatio),
  defineNumberColumn("support", "Support", (rule) => rule.support, formatPercent),
  defineNumberColumn("count", IS_BY_CUSTOMER ? "Customers" : "Baskets", (rule) => rule.n_both, formatInteger),
  defineNumberColumn("excess", "Above chance", getExcessCount, formatInteger),
];
const NEGATIVE_COLUMNS = [
  defineTextColumn("finding", "Finding", formatRule, (rule) => [
    createSentence(rule, createItemLink),
    createEvidence(rule),
  ]),
  defineNumberColumn("together", "Together", (rule) => getJointCell(rule)?.observed ?? null, formatInteger),
  defineNumberColumn(
    "expected",
    "Expected by chance",
    (rule) => getJointCell(rule)?.expected ?? null,
    formatExpectedCount,
  ),
];

const compareNumbers = (a, b) => (a > b) - (a < b);
const compareTexts = new Intl.Collator("en", { numeric: true }).compare;

// Null values are last in either direction.
function sortRules(unsortedRules, column, isDescending) {
  const compare = column.isNumeric ? compareNumbers : compareTexts;
  return unsortedRules
    .map((rule) => [column.getValue(rule), rule])
    .sort(([a], [b]) => (a === null) - (b === null) || (isDescending ? compare(b, a) : compare(a, b)))
    .map(([, rule]) => rule);
}

class RuleList {
  #rules = [];
  #pageIndex = 0;

  // `id` is the id of the list's element and the prefix of its keys in the state.
  constructor(id, columns, pageSize) {
    this.id = id;
    this.pageSize = pageSize;
    this.element = getElement(id);
    this.columns = columns.filter((column) => rules.some((rule) => column.getValue(rule) !== null));
    this.headers = this.columns.map((column) => this.#createHeader(column));
    setChildren(this.#findElement("thead tr"), this.headers, createElement("td", {}));
    this.#findElement(".previous").onclick = () => this.#openPage(this.#pageIndex - 1);
    this.#findElement(".next").onclick = () => this.#openPage(this.#pageIndex + 1);
    this.#findElement(".download").onclick = () => downloadCsv(this.#rules, `${id}.csv`);
    this.#findElement(".print").onclick = () => print();
  }

  // Display `listedRules`, with the sort order and page of `state`. `summary` is the "N of M" text.
  render(listedRules, summary, state) {
    const sortKey = state[`${this.id}.sort`] ?? "";
    const isDescending = sortKey.startsWith("-");
    const sortColumn = this.columns.find((column) => column.key === sortKey.replace(/^-/, ""));
    this.columns.forEach((column, index) => {
      this.headers[index].ariaSort = column === sortColumn ? (isDescending ? "descending" : "ascending") : null;
    });
    this.#rules = sortColumn ? sortRules(listedRules, sortColumn, isDescending) : listedRules;
    const requestedIndex = (parseInt(state[`${this.id}.page`]) || 1) - 1;
    this.#pageIndex = Math.max(0, Math.min(requestedIndex, this.#getPageCount() - 1));
    setChildren(this.#findElement(".summary"), summary);
    this.element.classList.toggle("empty", !listedRules.length);
    this.renderPageRows();
  }

  renderPageRows() {
    const start = this.#pageIndex * this.pageSize;
    this.#renderRows(this.#rules.slice(start, start + this.pageSize));
    this.#findElement(".pager").hidden = this.#getPageCount() < 2;
    const [pageNumber, pageCount] = [this.#pageIndex + 1, this.#getPageCount()].map(formatInteger);
    this.#findElement(".pager span").textContent = `Page ${pageNumber} of ${pageCount}`;
    setEnabled(this.#findElement(".previous"), this.#pageIndex > 0);
    setEnabled(this.#findElement(".next"), this.#pageIndex < this.#getPageCount() - 1);
  }

  renderAllRows() {
    this.#renderRows(this.#rules);
  }

  #findElement(selector) {
    return this.element.querySelector(selector);
  }

  #getPageCount() {
    return Math.ceil(this.#rules.length / this.pageSize);
  }

  #openPage(pageIndex) {
    if (pageIndex < 0 || pageIndex >= this.#getPageCount()) return;
    updateState({ [`${this.id}.page`]: String(pageIndex + 1) });
    // The pager is sticky, so the focused button stays visible.
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  // Clicks cycle through the column's natural direction, its reverse, and the default order.
  #createHeader(column) {
    const sortKeys = column.isNumeric ? [`-${column.key}`, column.key] : [column.key, `-${column.key}`];
    const onclick = () => {
      const nextKey = sortKeys[sortKeys.indexOf(getState()[`${this.id}.sort`]) + 1];
      updateState({ [`${this.id}.sort`]: nextKey, [`${this.id}.page`]: "" });
    };
    const button = createElement("button", { onclick }, column.title);
    const className = column.isNumeric ? "number" : "text";
    return createElement("th", { scope: "col", class: className, "data-title": column.title }, button);
  }

  #renderRows(visibleRules) {
    const body = this.#findElement("tbody");
    body.replaceChildren();
    for (const rule of visibleRules) {
      const cells = this.columns.map(({ isNumeric, title, renderCell }) =>
        createElement("td", { class: isNumeric ? "number" : "text", "data-title": title }, renderCell(rule)),
      );
      const button = createElement("button", { "aria-label": `Details of ${formatRule(rule)}` }, "Details");
      const onclick = (event) => {
        if (!event.target.closest("a")) openRule(rule);
      };
      body.append(createElement("tr", { onclick }, cells, createElement("td", { class: "action" }, button)));
    }
  }
}
