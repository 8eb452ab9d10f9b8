// Entry point: connect the events, and render the state of the URL.

const VIEW_RENDERERS = new Map([
  ["overview", () => renderGraph()],
  ["rules", renderRulesView],
  ["negative", renderNegativeView],
  ["product", renderProductView],
]);

function getViewName(state) {
  if (state.product) return "product";
  return state.view !== "product" && VIEW_RENDERERS.has(state.view) ? state.view : state.q ? "rules" : "overview";
}

let renderedViewState;

function renderPage() {
  const { rule: ruleId, ...state } = getState();
  // A change of `rule` alone leaves the view's elements in place, so the dialog can return the focus to its opener.
  if (formatState(state) !== renderedViewState) {
    renderedViewState = formatState(state);
    const viewName = getViewName(state);
    for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== `${viewName}-view`;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = parseState(link.hash).view === viewName ? "page" : null;
    }
    if (getElement("search").value !== (state.q ?? "")) getElement("search").value = state.q ?? "";
    VIEW_RENDERERS.get(viewName)(state);
  }
  renderDetails(rulesById.get(ruleId));
}

// Consecutive keystrokes share one history entry.
function handleSearchInput(event) {
  const view = getViewName(getState()) === "negative" ? "negative" : "rules";
  const changes = { ...getPageResets(), view, q: event.target.value, product: "" };
  updateState(changes, { replace: history.state === "search", historyState: "search" });
}

function initializeControls() {
  const kinds = Object.keys(KIND_NAMES).filter((kind) => kind !== "together" && data.kind_counts[kind]);
  getElement("kind").append(...kinds.map((kind) => createElement("option", { value: kind }, KIND_NAMES[kind])));
  getElement("kind").hidden = kinds.length < 2;
  getElement("kind").onchange = (event) => updateState({ ...getPageResets(), kind: event.target.value });
  getElement("search").oninput = handleSearchInput;
  getElement("search").onchange = () => history.replaceState(null, "");
  addEventListener("click", handleLinkClick);
  addEventListener("popstate", renderPage);
}

function initializePrinting() {
  const getVisibleLists = () => Object.values(ruleLists).filter((list) => !list.element.closest("[hidden]"));
  addEventListener("beforeprint", () => {
    for (const list of getVisibleLists()) list.renderAllRows();
    renderGraph(GRAPH_PRINT_WIDTH);
  });
  addEventListener("afterprint", () => {
    for (const list of getVisibleLists()) list.renderPageRows();
    renderGraph();
  });
}

for (const container of document.querySelectorAll(".cards")) {
  const ruleIds = data.highlights[container.dataset.kind];
  container.append(...ruleIds.map((ruleId) => createRuleCard(rulesById.get(String(ruleId)))));
}
initializeControls();
initializeDetails();
initializePrinting();
addEventListener("resize", () => {
  renderGraph();
  scatterPlot.render();
});
renderPage();
document.body.dataset.ready = "true";
