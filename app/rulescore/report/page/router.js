// The page's state is the URL fragment, so a link reproduces it and the Back button restores it.
//   view: overview, rules or negative     q: search text     kind: filter of the negative rules
//   product: item key of the open product     rule: id of the open rule
//   <list id>.sort: column key, with a leading "-" if descending     <list id>.page: page number, from 1

const parseState = (fragment) => Object.fromEntries(new URLSearchParams(fragment.slice(1)));
const getState = () => parseState(location.hash);
const formatState = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

// Merge `changes` into the state and render it. An empty value removes its key.
function updateState(changes, { replace = false, historyState = null } = {}) {
  const fragment = formatState({ ...getState(), ...changes });
  if (fragment !== formatState(getState())) history[replace ? "replaceState" : "pushState"](historyState, "", fragment);
  renderPage();
}

// Changes that return every list to its first page.
const getPageResets = () =>
  Object.fromEntries(Object.keys(getState()).flatMap((key) => (key.endsWith(".page") ? [[key, ""]] : [])));

const createLink = (state, attributes, ...children) =>
  createElement("a", { ...attributes, href: formatState(state) }, children);

// Follow an internal link. The search text and sort orders are retained.
function handleLinkClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const target = parseState(link.getAttribute("href"));
  if (target.rule) return openRule(rulesById.get(target.rule));
  updateState({ ...getPageResets(), product: "", rule: "", ...target });
  scrollTo(0, 0);
  document.querySelector(".view:not([hidden]) h2").focus({ preventScroll: true });
}

const openRule = (rule) => updateState({ rule: String(rule.rule_id) }, { historyState: "rule" });

// If openRule() pushed the current history entry, pop it, so that Back does not reopen the dialog.
function closeRule() {
  if (history.state === "rule") history.back();
  else updateState({ rule: "" }, { replace: true });
}
