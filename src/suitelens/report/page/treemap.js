// A treemap of test duration by directory and module. Lengths are in CSS pixels.

const MAX_TILE_COUNT = 80;
const MIN_TILE_AREA = 500;
const DIRECTORY_HEADER_HEIGHT = 22;
const CHARACTER_WIDTH = 8.5;

function renderTreemap() {
  const root = buildDirectoryTree();
  if (!root.seconds) return;
  const container = selectElement("#treemap");
  const breadcrumbs = selectElement("#breadcrumbs");

  function openDirectory(ancestors) {
    updateState({ section: "time", directory: ancestors.slice(1).map((node) => node.name) });
    breadcrumbs.lastElementChild.focus({ preventScroll: true });
  }

  function updateView() {
    const bounds = { x: 0, y: 0, width: container.clientWidth, height: container.clientHeight };
    const currentAncestors = findAncestors(root, viewState.getAll("directory"));
    const links = currentAncestors.flatMap((directory, depth) => [
      " / ",
      createButton({ class: "unstyled link code", onclick: () => openDirectory(currentAncestors.slice(0, depth + 1)) }, directory.name),
    ]);
    breadcrumbs.replaceChildren(...links.slice(1));
    container.replaceChildren(...renderTiles(currentAncestors, bounds));
  }

  /** Return the tiles for the children of the last node in `ancestors`, laid out within `bounds`. */
  function renderTiles(ancestors, bounds) {
    const children = getVisibleChildren(ancestors.at(-1), bounds);
    return computeSquarifiedLayout(children, bounds).flatMap(([node, { x, y, width, height }]) => {
      const duration = formatDuration(node.seconds);
      const share = formatPercent((node.seconds / root.seconds) * 100);
      const title = `${node.path || node.name}: ${duration} (${share}), ${formatCount(node.testCount, "test")}`;
      const isDirectory = node.children.length > 0 && node.path !== "";
      const attributes = {
        title,
        "aria-label": title,
        style: { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` },
        onclick: () => (node.children.length ? openDirectory([...ancestors, node]) : showTests({ module: node.path })),
      };
      if (isDirectory && width > 110 && height > 70) {
        const innerBounds = { x: x + 2, y: y + DIRECTORY_HEADER_HEIGHT, width: width - 4, height: height - DIRECTORY_HEADER_HEIGHT - 2 };
        const header = createElement("span", {}, createElement("b", {}, `${node.name}/`), ` ${duration}`);
        return [createButton({ class: "directory", ...attributes }, header), ...renderTiles([...ancestors, node], innerBounds)];
      }
      const fullName = node.name + (isDirectory ? "/" : "");
      const name = fullName.length * CHARACTER_WIDTH > width ? fullName.replace(/^test_|(_test)?\.py$/g, "") : fullName;
      const label = width > 44 && height > 22 && [createElement("b", {}, name), height > 38 && createElement("span", {}, duration)];
      return createButton({ class: "tile", "data-size": getDominantSize(node), ...attributes }, label);
    });
  }

  selectElement("#time").hidden = selectElement("#modules").hidden = false;
  subscribeToState(["directory"], updateView);
  addEventListener("resize", updateView);
}

/** Return the nodes from `root` along `names`. The name of a group of small tiles is its number of children. */
function findAncestors(root, names) {
  const ancestors = [root];
  for (const name of names) {
    const { children } = ancestors.at(-1);
    const groupSize = Number(name.match(/^([\d,]+) more$/)?.[1].replaceAll(",", ""));
    const groupedChildren = groupSize ? children.filter((child) => child.seconds > 0).slice(-groupSize) : [];
    const node = children.find((child) => child.name.toWellFormed() === name) ?? createOverflowNode(groupedChildren);
    if (!node.children.length) break;
    ancestors.push(node);
  }
  return ancestors;
}

function createOverflowNode(children) {
  const node = { ...createTreeNode(`${formatNumber(children.length)} more`, ""), children };
  for (const child of children) addTotals(node, child);
  return node;
}

function createTreeNode(name, path) {
  return { name, path, seconds: 0, testCount: 0, secondsBySize: {}, children: [] };
}

function addTotals(node, { seconds, testCount, secondsBySize }) {
  node.seconds += seconds;
  node.testCount += testCount;
  for (const size in secondsBySize) node.secondsBySize[size] = (node.secondsBySize[size] ?? 0) + secondsBySize[size];
}

/** Return the test size that accounts for the largest part of a node's duration. */
function getDominantSize({ secondsBySize }) {
  return Object.keys(secondsBySize).reduce((dominant, size) => (secondsBySize[size] > secondsBySize[dominant] ? size : dominant));
}

function buildDirectoryTree() {
  const modulesByPath = new Map();
  for (const testIndex of suite.testIndexes) {
    const path = suite.getPath(testIndex);
    if (!modulesByPath.has(path)) modulesByPath.set(path, createTreeNode("", path));
    const module = modulesByPath.get(path);
    const seconds = suite.getTotalSeconds(testIndex);
    const { size } = suite.getStatus(testIndex);
    module.seconds += seconds;
    module.testCount += 1;
    module.secondsBySize[size] = (module.secondsBySize[size] ?? 0) + seconds;
  }
  const root = createTreeNode("all tests", "");
  const nodesByPath = new Map();
  for (const module of modulesByPath.values()) {
    let parent = root;
    addTotals(root, module);
    module.path.split("/").forEach((name, depth, segments) => {
      const path = segments.slice(0, depth + 1).join("/");
      if (!nodesByPath.has(path)) {
        nodesByPath.set(path, createTreeNode(name, path));
        parent.children.push(nodesByPath.get(path));
      }
      parent = nodesByPath.get(path);
      addTotals(parent, module);
    });
  }
  for (const node of [root, ...nodesByPath.values()]) {
    // Collapse a directory whose only child is a directory into one node.
    while (node.children.length === 1 && node.children[0].children.length) {
      const [child] = node.children;
      Object.assign(node, { ...child, name: node === root ? child.path : `${node.name}/${child.name}` });
    }
    node.children.sort((a, b) => b.seconds - a.seconds);
  }
  return root;
}

/** Return the children whose tiles are large enough to click, followed by one node that groups the remainder. */
function getVisibleChildren({ children, seconds }, { width, height }) {
  const timedChildren = children.filter((child) => child.seconds > 0);
  const isClickable = (child) => (child.seconds / seconds) * width * height >= MIN_TILE_AREA;
  const visibleChildren = timedChildren.filter((child, index) => index === 0 || (index < MAX_TILE_COUNT && isClickable(child)));
  const hiddenChildren = timedChildren.slice(visibleChildren.length);
  return hiddenChildren.length < 2 ? timedChildren : [...visibleChildren, createOverflowNode(hiddenChildren)];
}

/**
 * Return a [node, rectangle] pair for each of `nodes`, using the squarified treemap algorithm:
 * fill `bounds` with strips along its shorter side, and extend each strip while its worst aspect ratio improves.
 */
function computeSquarifiedLayout(nodes, bounds) {
  const layout = [];
  let { x, y, width, height } = bounds;
  const areaPerSecond = (width * height) / computeSum(nodes.map((node) => node.seconds));
  const areas = nodes.map((node) => node.seconds * areaPerSecond);
  for (let start = 0, end = 1; start < nodes.length; start = end++) {
    const isVertical = width >= height;
    const getThickness = (strip) => computeSum(strip) / (isVertical ? height : width);
    const getWorstRatio = (strip) => {
      const squareArea = getThickness(strip) ** 2;
      return Math.max(...strip.map((area) => Math.max(area / squareArea, squareArea / area)));
    };
    while (end < nodes.length && getWorstRatio(areas.slice(start, end + 1)) <= getWorstRatio(areas.slice(start, end))) end++;
    const thickness = getThickness(areas.slice(start, end));
    for (let index = start, offset = 0; index < end; index++) {
      const length = areas[index] / thickness;
      const rectangle = isVertical
        ? { x, y: y + offset, width: thickness, height: length }
        : { x: x + offset, y, width: length, height: thickness };
      layout.push([nodes[index], rectangle]);
      offset += length;
    }
    if (isVertical) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return layout;
}
