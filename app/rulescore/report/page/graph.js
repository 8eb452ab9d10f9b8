// The graph of items. Nodes are HTML links, so long labels wrap; the edges are an SVG behind them.

const GRAPH_CELL = { width: 140, height: 84 };
const GRAPH_PRINT_WIDTH = 960;
const MIN_GRAPH_COLUMNS = 3;
const COMPONENT_HUES = [215, 25, 150, 330, 265, 48, 185, 0, 95, 295];

// Return the nodes, ordered by connected component, and the edges.
function buildGraph() {
  const nodesById = new Map();
  const getNode = (itemId) => {
    if (!nodesById.has(itemId)) nodesById.set(itemId, { item: itemsById.get(itemId), neighbors: [], component: -1 });
    return nodesById.get(itemId);
  };
  const edges = convertToRecords(data.edges).map(({ source_id, target_id, rule_id }) => {
    const [source, target] = [getNode(source_id), getNode(target_id)];
    source.neighbors.push(target);
    target.neighbors.push(source);
    return { source, target, rule: rulesById.get(String(rule_id)) };
  });
  const nodes = [];
  const visitNode = (node, component) => {
    if (node.component >= 0) return;
    node.component = component;
    nodes.push(node);
    for (const neighbor of node.neighbors) visitNode(neighbor, component);
  };
  for (const node of nodesById.values()) visitNode(node, (nodes.at(-1)?.component ?? -1) + 1);
  return { nodes, edges };
}

let renderedColumnCount = 0;

function renderGraph(width = getElement("graph")?.clientWidth) {
  const columnCount = Math.max(MIN_GRAPH_COLUMNS, Math.floor(width / GRAPH_CELL.width));
  if (!getElement("graph") || !width || columnCount === renderedColumnCount) return;
  renderedColumnCount = columnCount;
  const { nodes, edges } = buildGraph();
  computeLayout(nodes, edges, columnCount);

  const [[left, right], [top, bottom]] = ["x", "y"].map((axis) => getExtent(nodes.map((node) => node[axis])));
  const getX = (node) => `${(100 * (node.x + (columnCount - left - right) / 2)) / columnCount}%`;
  const getY = (node) => (node.y - top + 0.5) * GRAPH_CELL.height;
  const getHueStyle = (node) => `--hue: ${COMPONENT_HUES[node.component % COMPONENT_HUES.length]}`;

  const edgeLinks = edges.map(({ source, target, rule }) => {
    const endpoints = { x1: getX(source), y1: getY(source), x2: getX(target), y2: getY(target) };
    return createSvgElement(
      "a",
      { href: formatState({ rule: String(rule.rule_id) }), style: getHueStyle(source) },
      createSvgElement("title", {}, `${formatRule(rule)}: ${formatPercent(rule.confidence)} confidence`),
      createSvgElement("line", { ...endpoints, "stroke-width": 1 + 7 * Math.min(rule.confidence, 1) }),
      createSvgElement("line", { ...endpoints, class: "hit-area" }),
    );
  });
  const nodeLinks = nodes.map((node) => {
    const style = `left: ${getX(node)}; top: ${getY(node)}px; width: ${86 / columnCount}%; ${getHueStyle(node)}`;
    const label = createElement("span", {}, node.item.name);
    return createLink({ product: node.item.item }, { class: "node", title: node.item.name, style }, label);
  });
  const style = `height: ${(bottom - top + 1) * GRAPH_CELL.height}px`;
  setChildren(getElement("graph"), createElement("div", { style }, nodeLinks, createSvgElement("svg", {}, edgeLinks)));
}
