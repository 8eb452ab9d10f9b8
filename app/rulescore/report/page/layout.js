// Graph layout. Each node occupies one cell of a staggered grid, so labels cannot overlap, which a force layout does
// not guarantee. Simulated annealing minimizes edge lengths, edge crossings and edges that pass under a label.

const CELLS_PER_NODE = 1.6;
const MOVES_PER_NODE = 500;

// Twice the signed area of the triangle: its sign is the side of the line from a to b on which `point` lies.
const getCrossProduct = (a, b, point) => (b.x - a.x) * (point.y - a.y) - (b.y - a.y) * (point.x - a.x);
const getSquaredDistance = (a, b) => (a.x - b.x) ** 2 + (a.y - b.y) ** 2;
const areSegmentsCrossing = (a, b, c, d) =>
  getCrossProduct(a, b, c) * getCrossProduct(a, b, d) < 0 && getCrossProduct(c, d, a) * getCrossProduct(c, d, b) < 0;

function isSegmentUnderNode(a, b, node) {
  if (node === a || node === b) return false;
  const isBetween = (node.x - a.x) * (node.x - b.x) + (node.y - a.y) * (node.y - b.y) < 0;
  return isBetween && Math.abs(getCrossProduct(a, b, node)) < 0.4 * Math.abs(b.y - a.y) + 0.25 * Math.abs(b.x - a.x);
}

function getNodeCost(node, nodes, edges) {
  let cost = 0.4 * node.y; // Penalize low rows, so that unused rows are at the bottom.
  for (const neighbor of node.neighbors) {
    cost += getSquaredDistance(node, neighbor) ** 0.5 * 4;
    for (const other of nodes) if (isSegmentUnderNode(node, neighbor, other)) cost += 8;
    for (const { source, target } of edges) if (areSegmentsCrossing(node, neighbor, source, target)) cost += 3;
  }
  for (const { source, target } of edges) if (isSegmentUnderNode(source, target, node)) cost += 8;
  for (const other of nodes) {
    if (other.component !== node.component && getSquaredDistance(node, other) < 1.5) cost += 0.7;
  }
  return cost;
}

// Return the cells in boustrophedon order, so that consecutive cells are adjacent.
function createGrid(rowCount, columnCount) {
  const cells = [];
  for (let y = 0; y < rowCount; y++) {
    const row = [];
    for (let x = (y % 2) / 2; x <= columnCount - 1; x++) row.push({ x, y, node: null });
    cells.push(...(y % 2 ? row.reverse() : row));
  }
  for (const cell of cells) {
    cell.nearbyCells = cells.filter((other) => other !== cell && getSquaredDistance(cell, other) < 4.5);
  }
  return cells;
}

function assignCell(node, cell) {
  cell.node = node;
  if (node) Object.assign(node, { cell, x: cell.x, y: cell.y });
}

function swapCells(a, b) {
  const [nodeA, nodeB] = [a.node, b.node];
  assignCell(nodeA, b);
  assignCell(nodeB, a);
}

// Set each node's x and y, in cells. The generator is seeded, so the layout is deterministic.
function computeLayout(nodes, edges, columnCount) {
  const cells = createGrid(Math.ceil((nodes.length * CELLS_PER_NODE) / (columnCount - 0.5)), columnCount);
  nodes.forEach((node, index) => assignCell(node, cells[Math.floor((index * cells.length) / nodes.length)]));

  let seed = 1;
  const getRandom = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const chooseRandom = (list) => list[Math.floor(getRandom() * list.length)];
  const getCellCost = (cell) => (cell.node ? getNodeCost(cell.node, nodes, edges) : 0);
  const moveCount = nodes.length * MOVES_PER_NODE;
  for (let moveIndex = 0; moveIndex < moveCount; moveIndex++) {
    const node = chooseRandom(nodes);
    const [from, to] = [node.cell, chooseRandom(chooseRandom([node, ...node.neighbors]).cell.nearbyCells)];
    const previousCost = getCellCost(from) + getCellCost(to);
    swapCells(from, to);
    const temperature = 6 * (1 - moveIndex / moveCount) ** 2;
    if (getCellCost(from) + getCellCost(to) - previousCost > -temperature * Math.log(getRandom())) swapCells(from, to);
  }
}
