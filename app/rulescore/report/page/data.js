// Decode the data that render.py embeds: gzip-compressed JSON, with each table as a map of columns.

function convertToRecords(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, rowIndex) => {
    const record = {};
    for (const name of names) record[name] = columns[name][rowIndex];
    return record;
  });
}

const compressed = Uint8Array.from(atob(getElement("data").textContent), (character) => character.charCodeAt(0));
const data = await new Response(new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

const items = convertToRecords(data.items);
for (const item of items) {
  if (item.attribute) item.name = item.name.replace(`${item.attribute}=`, () => `${item.attribute}: `);
}
const itemsById = new Map(items.map((item) => [item.item_id, item]));
const itemsByKey = new Map(items.map((item) => [item.item, item]));

const rules = convertToRecords(data.rules);
for (const rule of rules) {
  rule.lhs = (rule.lhs ?? []).map((itemId) => itemsById.get(itemId));
  rule.rhs = itemsById.get(rule.rhs);
  rule.items = [...rule.lhs, rule.rhs];
  // JSON has no infinity, so these measures can be the string "Infinity".
  rule.lift &&= Number(rule.lift);
  rule.conviction &&= Number(rule.conviction);
}
const rulesById = new Map(rules.map((rule) => [String(rule.rule_id), rule]));
const positiveRules = rules.filter((rule) => rule.kind === "together");
const negativeRules = rules.filter((rule) => rule.kind !== "together");

// Return the observed and expected count of one cell of a rule's contingency table, or null if a count is unknown.
// `isLeftTrue` and `isRightTrue` refer to the sides as stated, with their negations.
function getCell({ n_both, n_lhs, n_rhs, n }, isLeftTrue, isRightTrue) {
  if (n_both === null || n_lhs === null || n_rhs === null || !n) return null;
  const rowTotal = isLeftTrue ? n_lhs : n - n_lhs;
  const rightCount = isLeftTrue ? n_both : n_rhs - n_both;
  return {
    observed: isRightTrue ? rightCount : rowTotal - rightCount,
    expected: (rowTotal * (isRightTrue ? n_rhs : n - n_rhs)) / n,
  };
}

// The cell in which all of the rule's items are present, whatever its form.
const getJointCell = (rule) => getCell(rule, !rule.not_left, !rule.not_right);

function getExcessCount(rule) {
  const cell = getCell(rule, true, true);
  return cell && cell.observed - cell.expected;
}
