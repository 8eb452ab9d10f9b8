// Download a list of rules as CSV for a spreadsheet.

const CSV_COLUMNS = {
  rule_id: (rule) => rule.rule_id,
  kind: (rule) => KIND_NAMES[rule.kind],
  left_side: formatLeftSide,
  right_side: formatRightSide,
  left_codes: (rule) => rule.lhs.map((item) => item.item).join(" + "),
  right_code: (rule) => rule.rhs.item,
  confidence: (rule) => rule.confidence,
  lift: (rule) => rule.lift,
  support: (rule) => rule.support,
  [`${UNITS}_together`]: (rule) => getJointCell(rule)?.observed,
  expected_by_chance: (rule) => getJointCell(rule) && Number(getJointCell(rule).expected.toFixed(2)),
};

// Text that a spreadsheet evaluates or alters even in quotes: a formula; a number with a leading zero, an exponent,
// a trailing decimal zero or 12 digits and more; digits that resemble a date or time.
const UNSAFE_TEXT = /^\s*[=+\-@]|^[\t\r]|^(0\d+|\d{12,}|[\d.]+e[+-]?\d+|\d+[.,]\d*0|\d+([-/:]\d+)+)$/i;

function formatCsvField(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${UNSAFE_TEXT.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function downloadCsv(listedRules, fileName) {
  const getters = Object.values(CSV_COLUMNS);
  const rows = [Object.keys(CSV_COLUMNS), ...listedRules.map((rule) => getters.map((getValue) => getValue(rule)))];
  const lines = rows.map((row) => `${row.map(formatCsvField).join(",")}\r\n`);
  // Excel reads a file as UTF-8 only if it starts with a byte order mark.
  const url = URL.createObjectURL(new Blob(["\uFEFF", ...lines], { type: "text/csv" }));
  createElement("a", { href: url, download: fileName }).click();
  URL.revokeObjectURL(url);
}
