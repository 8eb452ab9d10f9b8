// Search by item name, item key or rule id.

// Ignore case, accents, repeated white space, and the typographic variants of quotes and dashes.
const normalizeText = (text) =>
  text
    .replace(/[‘’‚ʼ´`′]/g, "'")
    .replace(/[“”„″]/g, '"')
    .replace(/\p{Pd}/gu, "-")
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/\s+/g, " ")
    .trim();

let searchIndex;

// Return the items that contain every word of `term`, and the subset whose name or key equals it.
function findItems(term) {
  searchIndex ??= items.map((item) => ({ item, texts: [item.name, item.item].map(normalizeText) }));
  const words = term.split(" ");
  const entries = searchIndex.filter(({ texts }) => words.every((word) => texts.some((text) => text.includes(word))));
  return {
    partialMatches: entries.map(({ item }) => item),
    exactMatches: entries.filter(({ texts }) => texts.includes(term)).map(({ item }) => item),
  };
}

// Parse `query`, in which " + " separates the items that a rule must have. Return:
//   filterRules: selects the matching rules from a list, with the rule whose id is `query` first
//   matchedItems: the items to suggest
//   singleItem: the item, if the result consists of exactly one item's rules
function parseSearch(query) {
  const text = normalizeText(query);
  if (!text) return { filterRules: (list) => list, matchedItems: [], singleItem: null };
  const terms = findItems(text).exactMatches.length ? [text] : text.split(/ \+(?: |$)/).filter(Boolean);
  const results = terms.map(findItems);
  const itemSets = results.map((each) => new Set(each.exactMatches.length ? each.exactMatches : each.partialMatches));
  const identifiedRule = rulesById.get(text.replace(/^(rule ?)?(id ?)?#?/, ""));
  const hasItems = (rule) => itemSets.every((itemSet) => rule.items.some((item) => itemSet.has(item)));
  return {
    filterRules: (list) => [
      ...list.filter((rule) => rule === identifiedRule),
      ...list.filter((rule) => rule !== identifiedRule && hasItems(rule)),
    ],
    matchedItems: [...new Set(results.flatMap((each) => [...each.exactMatches, ...each.partialMatches]))],
    singleItem: itemSets.length === 1 && itemSets[0].size === 1 && !identifiedRule ? [...itemSets[0]][0] : null,
  };
}
