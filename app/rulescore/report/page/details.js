// The dialog of one rule: its contingency table, and its measures with their meanings.

function createContingencyTable(rule) {
  const createHeader = (scope, text) => createElement("th", { scope }, text);
  const createCell = (isLeftTrue, isRightTrue) => {
    const { observed, expected } = getCell(rule, isLeftTrue, isRightTrue);
    return createElement(
      "td",
      { class: observed > expected ? "above-expected" : "" },
      createElement("b", {}, formatInteger(observed)),
      createElement("small", {}, `${formatExpectedCount(expected)} expected`),
    );
  };
  const createRow = (isLeftTrue) => {
    const header = createHeader("row", formatLeftSide({ ...rule, not_left: rule.not_left === isLeftTrue }));
    return createElement("tr", {}, header, createCell(isLeftTrue, true), createCell(isLeftTrue, false));
  };
  const columnHeaders = [rule, { ...rule, not_right: !rule.not_right }].map((each) =>
    createHeader("col", formatRightSide(each) + WINDOW_SUFFIX),
  );
  const caption = `${data.is_sampled ? "Estimated" : "Observed"} ${UNITS}, and those expected by chance`;
  return createElement(
    "table",
    { id: "counts" },
    createElement("caption", {}, caption),
    createElement("tr", {}, createElement("td", {}), columnHeaders),
    createRow(true),
    rule.lhs.length > 0 && createRow(false),
  );
}

// Return [name, value] pairs. A name that is in the glossary is displayed with its definition.
function listMeasures(rule) {
  const formatPValue = (value) => (value < 0.001 ? "under 0.001" : formatDecimal(value));
  const measures = [
    ["Confidence", rule.confidence, formatPercent],
    ["Lift", rule.lift, formatRatio],
    ["Support", rule.support, formatPercent],
    ["Conviction", rule.conviction, formatDecimal],
    ["p-value", rule.p_value, formatPValue],
    ["Seen in the sample", rule.sample_count, formatInteger],
    ["Product codes", rule.items.map((item) => item.item).join(", "), String],
    ["Rule id", rule.rule_id, String],
  ];
  return measures.filter(([, value]) => value !== null).map(([name, value, format]) => [name, format(value)]);
}

function createMeasure([name, value]) {
  const term = [...document.querySelectorAll("#glossary dt")].find((each) => each.textContent === name);
  return createElement(
    "div",
    {},
    createElement("dt", {}, name),
    createElement("dd", {}, value),
    term && createElement("dd", { class: "definition" }, term.nextElementSibling.textContent),
  );
}

// Open the dialog for `rule`, or close it if `rule` is undefined.
function renderDetails(rule) {
  const dialog = getElement("details");
  if (!rule) return dialog.close();
  const missingCounts = "This rule was imported without all its counts. Import it with --recount to see them.";
  setChildren(
    getElement("details-content"),
    createSentence(rule, createItemLink),
    createEvidence(rule),
    getJointCell(rule) ? createContingencyTable(rule) : createElement("p", { class: "notice" }, missingCounts),
    createElement("h3", {}, `Measures of ${formatRule(rule)}`),
    createElement("dl", { class: "facts" }, listMeasures(rule).map(createMeasure)),
  );
  dialog.className = rule.kind;
  if (!dialog.open) dialog.showModal();
}

function initializeDetails() {
  const dialog = getElement("details");
  getElement("close").onclick = () => dialog.close();
  // The target of a click on the backdrop is the dialog itself.
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close();
  };
  dialog.onclose = () => {
    if (!dialog.open && getState().rule) closeRule();
  };
}
