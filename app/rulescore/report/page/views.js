// The views that depend on the state: positive rules, negative rules and one product.

const MAX_SUGGESTED_ITEMS = 8;
const PAGE_SIZE = 12;
const PRODUCT_PAGE_SIZE = 6;

const ruleLists = {
  positive: new RuleList("rules", POSITIVE_COLUMNS, PAGE_SIZE),
  negative: new RuleList("negative-rules", NEGATIVE_COLUMNS, PAGE_SIZE),
  left: new RuleList("left-rules", POSITIVE_COLUMNS, PRODUCT_PAGE_SIZE),
  right: new RuleList("right-rules", POSITIVE_COLUMNS, PRODUCT_PAGE_SIZE),
  productNegative: new RuleList("product-negative-rules", NEGATIVE_COLUMNS, PRODUCT_PAGE_SIZE),
};

// "N of M" for a list whose size in the whole model, `modelCount`, is known.
function summarizeList(listedCount, modelCount, qualifier = "") {
  const omission = listedCount < modelCount ? " The others are in the model, but not on this page." : "";
  return `${formatInteger(listedCount)} of ${formatCount(modelCount, "rule")}${qualifier}.${omission}`;
}

// "N of M" for a search, whose matches among the rules omitted from the page are unknown.
function summarizeSearch(matchCount, pageCount, modelCount, query) {
  const matches = `${formatInteger(matchCount)} of ${formatCount(pageCount, "rule")} found for “${query}”.`;
  const omittedCount = modelCount - pageCount;
  return omittedCount ? `${matches} Not searched: ${formatInteger(omittedCount)} more, not on this page.` : matches;
}

function renderSuggestions(container, matchedItems) {
  const suggestedItems = matchedItems.slice(0, MAX_SUGGESTED_ITEMS);
  const caption = `${suggestedItems.length} of ${formatCount(matchedItems.length, "matching product")}:`;
  container.hidden = !matchedItems.length;
  setChildren(container, createElement("span", {}, caption), suggestedItems.map(createItemLink));
}

// Render the rules of `pageRules` that match the search, and return them.
// `itemCountKey` names the item property with the item's rule count in the model, or is null if there is none.
function renderSearchResults(state, { list, pageRules, modelCount, itemCountKey, otherView }) {
  const query = state.q?.trim();
  const { filterRules, matchedItems, singleItem } = parseSearch(query ?? "");
  const matches = filterRules(pageRules);
  let summary = summarizeList(matches.length, modelCount);
  if (singleItem && itemCountKey) {
    summary = summarizeList(matches.length, singleItem[itemCountKey], ` with ${singleItem.name}`);
  } else if (query) {
    summary = summarizeSearch(matches.length, pageRules.length, modelCount, query);
  }
  const otherCount = query ? filterRules(otherView.pageRules).length : 0;
  const linkText = `See ${formatCount(otherCount, otherView.noun)}`;
  const otherLink = createLink({ view: otherView.name, kind: "" }, { class: "hint" }, linkText);
  list.render(matches, [summary, otherCount && [" ", otherLink]], state);
  renderSuggestions(list.element.closest(".view").querySelector(".suggestions"), matchedItems);
  return matches;
}

function renderRulesView(state) {
  const matches = renderSearchResults(state, {
    list: ruleLists.positive,
    pageRules: positiveRules,
    modelCount: data.kind_counts.together ?? 0,
    itemCountKey: "positive_count",
    otherView: { name: "negative", noun: "negative rule", pageRules: negativeRules },
  });
  scatterPlot.setRules(matches);
}

function renderNegativeView(state) {
  const { together, ...kindCounts } = data.kind_counts;
  const kind = Object.hasOwn(kindCounts, state.kind) ? state.kind : "";
  getElement("kind").value = kind;
  renderSearchResults(state, {
    list: ruleLists.negative,
    pageRules: negativeRules.filter((rule) => !kind || rule.kind === kind),
    modelCount: kindCounts[kind] ?? Object.values(kindCounts).reduce((sum, count) => sum + count, 0),
    itemCountKey: kind ? null : "negative_count",
    otherView: { name: "rules", noun: "other rule", pageRules: positiveRules },
  });
}

function describeProduct(item) {
  const facts = [item.attribute ? "A group of customers" : `Product code ${item.item}`];
  if (item.n !== null) facts.push(formatCount(item.n, data.unit) + (data.is_sampled ? " in the sample" : ""));
  return facts.join(" · ");
}

function renderProductView(state) {
  const item = itemsByKey.get(state.product);
  getElement("product-name").textContent = item?.name ?? state.product;
  getElement("product-facts").textContent = item ? describeProduct(item) : "This page has no rule with this product.";
  getElement("product-lists").hidden = !item;
  if (!item) return;
  const renderList = (list, listedRules, modelCount) =>
    list.render(listedRules, summarizeList(listedRules.length, modelCount), state);
  const leftRules = positiveRules.filter((rule) => rule.lhs.includes(item));
  const rightRules = positiveRules.filter((rule) => rule.rhs === item);
  const itemNegativeRules = negativeRules.filter((rule) => rule.items.includes(item));
  renderList(ruleLists.left, leftRules, item.left_count);
  renderList(ruleLists.right, rightRules, item.right_count);
  renderList(ruleLists.productNegative, itemNegativeRules, item.negative_count);
  getElement("product-right").hidden = Boolean(item.attribute);
  getElement("product-negative").hidden = !item.negative_count;
}
