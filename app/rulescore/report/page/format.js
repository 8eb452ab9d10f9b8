// Number formats. Null is an unknown value.

function createFormatter(options, suffix = "") {
  const { format } = new Intl.NumberFormat("en-US", options);
  return (value) => (value === null ? "–" : format(value) + suffix);
}

const formatInteger = createFormatter({ maximumFractionDigits: 0, signDisplay: "negative" });
const formatDecimal = createFormatter({ maximumSignificantDigits: 3 });
const formatTwoDigits = createFormatter({ maximumSignificantDigits: 2 });
const formatRatio = createFormatter({ maximumSignificantDigits: 3 }, "×");
const formatRoundedPercent = createFormatter({ style: "percent", maximumSignificantDigits: 2 });
const formatFlooredPercent = createFormatter({ style: "percent", maximumFractionDigits: 1, roundingMode: "floor" });

// Above 99% the value is rounded down, so that 99.6% is not shown as 100%.
const formatPercent = (share) => (share > 0.99 ? formatFlooredPercent(share) : formatRoundedPercent(share));
const formatExpectedCount = (count) => (count < 10 ? formatTwoDigits(count) : formatInteger(count));
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
