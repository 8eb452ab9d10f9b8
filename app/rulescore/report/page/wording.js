// Rules in plain language. A `renderItem` parameter maps an item to a string or a DOM node.

// The keys are the values of `kind` in sql/report.sql.
const KIND_NAMES = {
  together: "Bought together",
  seldom: "Seldom together",
  without: "Bought when the other is missing",
  neither: "Neither bought",
  weak: "Weaker than chance",
};
const UNITS = `${data.unit}s`;
const IS_BY_CUSTOMER = data.unit === "customer";
const WINDOW_SUFFIX = data.sequence_window ? ` within ${data.sequence_window}` : "";
const ESTIMATE_PREFIX = data.is_sampled ? "about " : "";

const getItemName = (item) => item.name;
const createItemLabel = (item) => createElement("b", { class: "item" }, item.name);
const createItemLink = (item) => createLink({ product: item.item }, { class: "item", title: item.item }, item.name);
const joinNodes = (nodes, separator) => nodes.flatMap((node, index) => (index ? [separator, node] : [node]));

// A negated left side means that at least one of its items is missing.
function describeLeftSide(rule, renderItem) {
  if (!rule.lhs.length) return ["anything"];
  const negation = rule.lhs.length > 1 ? "not all of " : rule.lhs[0].attribute ? "not " : "no ";
  return [rule.not_left ? negation : "", ...joinNodes(rule.lhs.map(renderItem), " + ")];
}

const describeRightSide = (rule, renderItem) => [rule.not_right ? "no " : "", renderItem(rule.rhs)];
const formatLeftSide = (rule) => describeLeftSide(rule, getItemName).join("");
const formatRightSide = (rule) => describeRightSide(rule, getItemName).join("");
const formatRule = (rule) => `${formatLeftSide(rule)} → ${formatRightSide(rule)}`;

// The baskets or customers that satisfy the left side. An attribute describes the customer and is never bought.
function describePopulation(rule, renderItem) {
  const listItems = (listedItems) => joinNodes(listedItems.map(renderItem), " and ");
  const { products, attributes } = Object.groupBy(rule.lhs, (item) => (item.attribute ? "attributes" : "products"));
  if (!rule.lhs.length) return [`all ${UNITS}`];
  if (rule.not_left) {
    const relation = attributes ? "that do not match" : IS_BY_CUSTOMER ? "who did not buy" : "without";
    return [`${UNITS} ${relation} ${rule.lhs.length > 1 ? "all of " : ""}`, listItems(rule.lhs)];
  }
  const purchases = products && [IS_BY_CUSTOMER ? " who bought " : " with ", listItems(products)];
  const group = attributes && [" in the group ", listItems(attributes)];
  return IS_BY_CUSTOMER ? [UNITS, group, purchases] : [UNITS, purchases, group && [" from customers", group]];
}

function describeOutcome(rule, renderItem) {
  const item = renderItem(rule.rhs);
  if (data.sequence_window) {
    const suffix = rule.lhs.includes(rule.rhs) ? " again" : "";
    const verb = rule.not_right ? "were not followed" : "were followed";
    return [`${verb} by the same customer buying `, item, `${suffix} on a later day${WINDOW_SUFFIX}`];
  }
  if (rule.not_right) return [IS_BY_CUSTOMER ? "did not buy " : "do not have ", item];
  const isAddition = rule.kind === "together" && rule.lhs.some((each) => !each.attribute);
  return [isAddition ? "also " : "", IS_BY_CUSTOMER ? "bought " : "have ", item];
}

const createFigure = (text) => createElement("span", { class: "share" }, text);

// The rule as stated, led by its confidence.
function describeConfidence(rule, renderItem) {
  const share = rule.confidence === null ? "Some" : createFigure(formatPercent(rule.confidence));
  const prefix = rule.lift !== null && rule.lift < 1 && rule.confidence !== null ? "Only " : "";
  return [prefix, share, " of ", describePopulation(rule, renderItem), " ", describeOutcome(rule, renderItem), "."];
}

// The observed count of the rule's items together, against the count expected under independence.
function describeShortfall(rule, renderItem) {
  const { observed, expected } = getJointCell(rule);
  const positiveRule = { ...rule, not_right: false };
  const population = describePopulation(positiveRule, renderItem);
  return [
    createFigure(ESTIMATE_PREFIX + formatInteger(observed)),
    [" of the ", population, " ", describeOutcome(positiveRule, renderItem)],
    `, against ${formatExpectedCount(expected)} expected by chance.`,
  ];
}

const hasShortfall = (rule) => rule.kind === "seldom" && getJointCell(rule) !== null;

function createSentence(rule, renderItem) {
  const describeRule = hasShortfall(rule) ? describeShortfall : describeConfidence;
  return createElement("p", { class: "sentence" }, describeRule(rule, renderItem));
}

function createEvidence(rule) {
  const facts = [];
  if (rule.kind !== "together") facts.push(KIND_NAMES[rule.kind]);
  const baseRate = rule.n && rule.n_rhs !== null ? rule.n_rhs / rule.n : rule.lift && rule.confidence / rule.lift;
  if (hasShortfall(rule)) {
    facts.push(`out of ${ESTIMATE_PREFIX}${formatCount(rule.n_lhs, data.unit)}`);
  } else {
    if (rule.lift !== null && baseRate && rule.lhs.length) {
      facts.push(`${formatRatio(rule.lift)} the usual ${formatPercent(baseRate)}`);
    }
    if (rule.n_lhs !== null && rule.n_both !== null) {
      facts.push(`${ESTIMATE_PREFIX}${formatInteger(rule.n_both)} of ${formatCount(rule.n_lhs, data.unit)}`);
    }
  }
  return createElement("p", { class: "evidence" }, facts.join(" · "));
}

function createRuleCard(rule) {
  const cell = hasShortfall(rule) && getJointCell(rule);
  const share = cell ? cell.observed / cell.expected : rule.confidence;
  return createElement(
    "button",
    { class: `card ${rule.kind}`, onclick: () => openRule(rule) },
    createSentence(rule, createItemLabel),
    createElement("div", { class: "bar" }, createElement("i", { style: `width: ${100 * share}%` })),
    createEvidence(rule),
  );
}
