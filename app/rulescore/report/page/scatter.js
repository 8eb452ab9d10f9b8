// The scatter plot of support against confidence, coloured by lift. A canvas draws the points, which can number
// tens of thousands; the axes are HTML. Data coordinates are x = log10(support) and y = confidence.

const LIFT_COLORS = ["#e3b51e", "#86bd55", "#35a88f", "#2b83b5", "#3153ad", "#2a1466"];
const HIT_RADIUS = 14;
const MIN_DRAG_DISTANCE = 8;
const MIN_AXIS_SPAN = 1e-3;

const isPlottable = (rule) => rule.support > 0 && rule.confidence !== null;
const getExtent = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
const interpolate = ([low, high], fraction) => low + fraction * (high - low);
const getFraction = ([low, high], value) => (value - low) / (high - low);
const formatTick = createFormatter({ style: "percent", maximumSignificantDigits: 6 });

// Return two to six multiples of 1, 2 or 5 times a power of ten, between `low` and `high`.
function getLinearTicks(low, high) {
  const minimumStep = (high - low) / 5.5;
  const magnitude = 10 ** Math.floor(Math.log10(minimumStep));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((each) => each >= minimumStep);
  const firstIndex = Math.ceil(low / step) || 0;
  return Array.from({ length: Math.floor(high / step) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}

function getLogTicks(low, high) {
  if (high / low < 6) return getLinearTicks(low, high);
  const factors = high / low > 100 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let exponent = Math.floor(Math.log10(low)); exponent <= Math.log10(high); exponent++) {
    ticks.push(...factors.map((factor) => factor * 10 ** exponent));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

class ScatterPlot {
  #canvas = getElement("scatter-canvas");
  #rules = [];
  #selectedRule;
  #dragStart = null;

  // The scales depend on all of `allRules`, so they do not change with the search.
  constructor(allRules) {
    const plottedRules = allRules.filter(isPlottable);
    getElement("scatter").hidden = !plottedRules.length;
    if (!plottedRules.length) return;
    const [low, high] = getExtent(plottedRules.map((rule) => Math.log10(rule.support)));
    const padding = 0.03 * Math.max(high - low, 1);
    this.fullDomain = this.domain = { x: [low - padding, high + padding], y: [0, 1.04] };
    const lifts = plottedRules.map((rule) => rule.lift).filter((lift) => lift > 0 && lift < Infinity);
    this.liftExtent = lifts.length ? getExtent(lifts) : [1, 1];
    const swatches = LIFT_COLORS.map((color) => createElement("i", { style: `background: ${color}` }));
    const [lowLabel, highLabel] = this.liftExtent.map(formatRatio);
    if (lifts.length) setChildren(getElement("lift-legend"), `Lift ${lowLabel} `, swatches, ` ${highLabel}`);
    this.#addListeners();
  }

  setRules(listedRules) {
    this.#rules = listedRules.filter(isPlottable).sort((a, b) => compareNumbers(a.lift, b.lift));
    const missingCount = listedRules.length - this.#rules.length;
    getElement("unplotted").textContent = missingCount
      ? `Not drawn, for lack of a support or confidence: ${formatInteger(missingCount)}.`
      : "";
    this.#selectRule(this.#rules.find((rule) => rule === this.#selectedRule));
  }

  render() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    if (!width) return;
    this.size = { width, height };
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.#canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.#drawOmittedCells(context);
    this.#drawAxes(context);
    const drawPoint = (rule, radius) => {
      context.beginPath();
      context.arc(...this.#getRulePixel(rule), radius, 0, 2 * Math.PI);
    };
    const radius = this.#rules.length > 3000 ? 2 : this.#rules.length > 300 ? 3 : 5;
    for (const rule of this.#rules) {
      context.fillStyle = this.#getColor(rule.lift);
      drawPoint(rule, radius);
      context.fill();
    }
    if (this.#selectedRule) {
      drawPoint(this.#selectedRule, radius + 4);
      Object.assign(context, { strokeStyle: "#b5531c", lineWidth: 2 }).stroke();
    }
    setEnabled(getElement("zoom-reset"), this.domain !== this.fullDomain);
  }

  #getPixel(x, y) {
    return [getFraction(this.domain.x, x) * this.size.width, (1 - getFraction(this.domain.y, y)) * this.size.height];
  }

  #getRulePixel(rule) {
    return this.#getPixel(Math.log10(rule.support), rule.confidence);
  }

  #getColor(lift) {
    const fraction = getFraction(this.liftExtent.map(Math.log), Math.log(lift ?? 1)) || 0;
    return LIFT_COLORS[Math.max(0, Math.min(Math.floor(fraction * LIFT_COLORS.length), LIFT_COLORS.length - 1))];
  }

  #drawOmittedCells(context) {
    const { cells_per_decade, cells_per_unit } = data.grid;
    for (const { x, y, rule_count } of convertToRecords(data.omitted_cells)) {
      const [left, bottom] = this.#getPixel(x / cells_per_decade, y / cells_per_unit);
      const [right, top] = this.#getPixel((x + 1) / cells_per_decade, (y + 1) / cells_per_unit);
      context.fillStyle = `rgb(89 100 124 / ${Math.min(0.08 + 0.06 * Math.log10(rule_count), 0.35)})`;
      context.fillRect(left, top, right - left, bottom - top);
    }
  }

  #drawAxes(context) {
    const { width, height } = this.size;
    context.fillStyle = "#e1e5ee";
    const createLabel = (value, style) => createElement("span", { style }, formatTick(value));
    const xLabels = getLogTicks(...this.domain.x.map((x) => 10 ** x)).map((support) => {
      const [left] = this.#getPixel(Math.log10(support), 0);
      context.fillRect(left, 0, 1, height);
      return createLabel(support, `left: ${(100 * left) / width}%`);
    });
    const yLabels = getLinearTicks(...this.domain.y).map((confidence) => {
      const [, top] = this.#getPixel(0, confidence);
      context.fillRect(0, top, width, 1);
      return createLabel(confidence, `top: ${(100 * top) / height}%`);
    });
    setChildren(getElement("x-ticks"), xLabels);
    setChildren(getElement("y-ticks"), yLabels);
  }

  // Zoom or pan to a range of each axis, given as fractions of the current domain. It stays inside the full domain.
  #setViewport(xFractions, yFractions) {
    const getRange = (axis, fractions) => {
      const [minimum, maximum] = this.fullDomain[axis];
      const [low, high] = fractions.map((fraction) => interpolate(this.domain[axis], fraction));
      const span = Math.min(Math.max(high - low, MIN_AXIS_SPAN), maximum - minimum);
      const start = Math.max(minimum, Math.min((low + high - span) / 2, maximum - span));
      return [start, start + span];
    };
    this.domain = { x: getRange("x", xFractions), y: getRange("y", yFractions) };
    this.render();
  }

  // Scale the domain by `factor`, around the selected rule or else the centre.
  #zoom(factor) {
    const { width, height } = this.size;
    const [left, top] = this.#selectedRule ? this.#getRulePixel(this.#selectedRule) : [width / 2, height / 2];
    const getFractions = (center) => [center - factor / 2, center + factor / 2];
    this.#setViewport(getFractions(left / width), getFractions(1 - top / height));
  }

  #resetZoom() {
    this.domain = this.fullDomain;
    this.render();
  }

  #findNearestRule(left, top, maximumDistance) {
    let nearest = { distance: maximumDistance };
    for (const rule of this.#rules) {
      const [x, y] = this.#getRulePixel(rule);
      const distance = Math.hypot(x - left, y - top);
      if (distance <= nearest.distance) nearest = { distance, rule };
    }
    return nearest.rule;
  }

  // Selecting displays a card below the plot. It opens no dialog, which would intercept a double click.
  #selectRule(rule) {
    this.#selectedRule = rule;
    setChildren(getElement("selected-rule"), rule && createRuleCard(rule));
    this.render();
  }

  #getDragBox({ offsetX, offsetY }) {
    const [left, right] = getExtent([this.#dragStart[0], offsetX]);
    const [top, bottom] = getExtent([this.#dragStart[1], offsetY]);
    return { left, right, top, bottom };
  }

  #handlePointerMove(event) {
    const selection = getElement("zoom-selection");
    selection.hidden = !this.#dragStart;
    if (this.#dragStart) {
      const { left, right, top, bottom } = this.#getDragBox(event);
      selection.style = `left: ${left}px; top: ${top}px; width: ${right - left}px; height: ${bottom - top}px`;
    } else {
      const rule = this.#findNearestRule(event.offsetX, event.offsetY, HIT_RADIUS);
      this.#canvas.title = rule ? formatRule(rule) : "";
      this.#canvas.style.cursor = rule ? "pointer" : "";
    }
  }

  #handlePointerUp(event) {
    if (!this.#dragStart) return;
    const { left, right, top, bottom } = this.#getDragBox(event);
    const { width, height } = this.size;
    this.#cancelDrag();
    if (Math.max(right - left, bottom - top) < MIN_DRAG_DISTANCE) {
      this.#selectRule(this.#findNearestRule(left, top, HIT_RADIUS));
    } else {
      this.#setViewport([left / width, right / width], [1 - bottom / height, 1 - top / height]);
    }
  }

  #cancelDrag() {
    this.#dragStart = null;
    getElement("zoom-selection").hidden = true;
  }

  #handleKeyDown(event) {
    const pan = (x, y) => this.#setViewport([x, 1 + x], [y, 1 + y]);
    const action = {
      ArrowLeft: () => pan(-0.2, 0),
      ArrowRight: () => pan(0.2, 0),
      ArrowDown: () => pan(0, -0.2),
      ArrowUp: () => pan(0, 0.2),
      Enter: () => this.#selectRule(this.#findNearestRule(this.size.width / 2, this.size.height / 2, Infinity)),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  }

  #addListeners() {
    this.#canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      this.#dragStart = [event.offsetX, event.offsetY];
      this.#canvas.setPointerCapture(event.pointerId);
    };
    this.#canvas.onpointermove = (event) => this.#handlePointerMove(event);
    this.#canvas.onpointerup = (event) => this.#handlePointerUp(event);
    this.#canvas.onpointercancel = () => this.#cancelDrag();
    this.#canvas.onkeydown = (event) => this.#handleKeyDown(event);
    this.#canvas.ondblclick = getElement("zoom-reset").onclick = () => this.#resetZoom();
    getElement("zoom-in").onclick = () => this.#zoom(0.5);
    getElement("zoom-out").onclick = () => this.#zoom(2);
  }
}

const scatterPlot = new ScatterPlot(positiveRules);
