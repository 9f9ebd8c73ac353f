// The test table: searching, filtering and sorting. details.js renders its rows.

const COLUMNS = [
  { title: "Test", getKey: suite.getNodeId, isDescending: false },
  { title: "Size", getKey: (testIndex) => suite.getStatus(testIndex).rank, isDescending: true },
  { title: "Marker", getKey: (testIndex) => SIZES.indexOf(suite.getStatus(testIndex).marker), isDescending: true },
  { title: "Resources", getKey: (testIndex) => suite.getStatus(testIndex).resources.join(), isDescending: true },
  { title: "Outcome", getKey: (testIndex) => suite.getStatus(testIndex).outcome, isDescending: false },
  { title: "Time", getKey: suite.getSeconds, isDescending: true, isNumeric: true },
];
const ANY_FAILURE = "failed or error";
// Keyed by the name of a select element. Each function returns the option values that match a status.
const FILTERS = {
  size: (status) => [status.size],
  resource: (status) => status.resources,
  outcome: (status) => (isFailure(status.outcome) ? [status.outcome, ANY_FAILURE] : [status.outcome]),
  marker: (status) => [status.markerState],
};
// The filters that other sections set. Each function returns a label and a predicate for the value in the state.
const SUBSETS = {
  module: (path) => [path, (testIndex) => suite.getPath(testIndex).toWellFormed() === path],
  test: (nodeId) => [nodeId, (testIndex) => suite.getNodeId(testIndex).toWellFormed() === nodeId],
  // The largest tier includes xlarge tests if xlarge has no tier.
  tier: (size) => [size, (testIndex) => SIZES[Math.min(suite.getStatus(testIndex).rank, report.pyramid.length - 1)] === size],
  cause(number) {
    const cause = report.causes[Number(number) - 1];
    const testIndexes = new Set(cause ? (cause.testIndexes ?? suite.testIndexes) : []);
    return [cause?.title.replaceAll("`", "") ?? number, (testIndex) => testIndexes.has(testIndex)];
  },
};
const FILTER_KEYS = ["query", ...Object.keys(FILTERS), ...Object.keys(SUBSETS)];
const CLEARED_FILTERS = Object.fromEntries([...FILTER_KEYS, "testPage"].map((key) => [key, ""]));
const MAX_FIXTURE_ROWS = 5;

/** Go to the table, with `filters` instead of the current ones. */
function showTests(filters) {
  showSection("tests", { ...CLEARED_FILTERS, ...filters });
}

function renderTestTable() {
  const paginatorOptions = { key: "testPage", container: selectElement("#test-rows"), anchor: selectElement("#tests table"), pageSize: 50 };
  const setRows = createPaginator(paginatorOptions, renderTestRow);
  let sortedIndexes = suite.testIndexes;
  let searchTexts = null;

  function updateRows() {
    const activeFilters = Object.entries(FILTERS).filter(([name]) => getState(name));
    const matchesFilters = (status) => activeFilters.every(([name, getValues]) => getValues(status).includes(getState(name)));
    const matchingStatuses = new Set(suite.statuses.filter(matchesFilters));
    const subsets = Object.keys(SUBSETS).filter(getState).map((key) => [key, ...SUBSETS[key](getState(key))]);
    const searchTerms = getState("query").toLowerCase().split(/\s+/).filter(Boolean);
    if (searchTerms.length) searchTexts ??= suite.testIndexes.map(buildSearchText);
    const matchingIndexes = sortedIndexes.filter(
      (testIndex) =>
        matchingStatuses.has(suite.getStatus(testIndex)) &&
        subsets.every(([, , predicate]) => predicate(testIndex)) &&
        searchTerms.every((term) => searchTexts[testIndex].includes(term)),
    );
    setRows(matchingIndexes);
    selectElement("#fixture-rows").replaceChildren(...(FILTER_KEYS.some(getState) ? renderFixtureRows(matchingIndexes) : []));
    selectElement("#active-filters").replaceChildren(...subsets.map(renderFilterChip));
    const prefix = matchingIndexes.length < testCount ? `${formatNumber(matchingIndexes.length)} of ` : "";
    const suffix = report.hasRun ? `, ${formatDuration(computeSum(matchingIndexes.map(suite.getTotalSeconds)))}` : "";
    selectElement("#match-count").textContent = prefix + formatCount(testCount, "test") + suffix;
  }

  function sortRows() {
    const { column, isDescending } = getSortOrder();
    const keys = column && suite.testIndexes.map(column.getKey);
    const direction = isDescending ? -1 : 1;
    const compareKeys = (first, second) => (keys[first] < keys[second] ? -direction : keys[first] > keys[second] ? direction : 0);
    sortedIndexes = column ? suite.testIndexes.toSorted(compareKeys) : suite.testIndexes;
    COLUMNS.forEach((other, index) => {
      headers[index].ariaSort = other !== column ? null : isDescending ? "descending" : "ascending";
    });
  }

  const headers = COLUMNS.map(renderColumnHeader);
  selectElement("#tests thead tr").append(...headers);
  initializeFilterForm();
  subscribeToState(["sort"], sortRows);
  subscribeToState(["sort", ...FILTER_KEYS], updateRows);
  subscribeToState(["toggled"], () => document.querySelectorAll("tr.test").forEach(updateDetailsRow));
}

/** The state's `sort` is the title of a column, with a leading minus sign for descending order. */
function getSortOrder() {
  const sort = getState("sort") || (report.hasRun ? "-Time" : "");
  return { column: COLUMNS.find(({ title }) => title === sort.replace(/^-/, "")), isDescending: sort.startsWith("-") };
}

function renderColumnHeader(column) {
  function sortByColumn() {
    const order = getSortOrder();
    const isDescending = order.column === column ? !order.isDescending : column.isDescending;
    updateState({ section: "tests", sort: (isDescending ? "-" : "") + column.title, testPage: "" });
  }
  const button = createButton({ class: "unstyled", onclick: sortByColumn }, column.title);
  return createElement("th", { scope: "col", class: column.isNumeric && "numeric" }, button);
}

function initializeFilterForm() {
  const form = selectElement("#filters");
  const controlNames = ["query", ...Object.keys(FILTERS)];
  for (const [name, getValues] of Object.entries(FILTERS)) {
    // A link to another report may name a value that no test has.
    const values = [...new Set([...suite.statuses.flatMap(getValues), getState(name)])].filter(Boolean).sort();
    if (name === "size") values.sort((first, second) => SIZES.indexOf(first) - SIZES.indexOf(second));
    form.elements[name].append(...values.map((value) => createElement("option", { value }, value)));
  }
  function updateControls() {
    for (const name of controlNames) if (form.elements[name].value !== getState(name)) form.elements[name].value = getState(name);
  }
  function storeControl({ target: { name, value } }) {
    const isEditingQuery = name === "query" && value !== "" && getState("query") !== "";
    updateState({ section: "tests", [name]: value, testPage: "" }, { replace: isEditingQuery });
  }
  for (const name of controlNames) form.elements[name].addEventListener(name === "query" ? "input" : "change", storeControl);
  form.addEventListener("submit", (event) => event.preventDefault());
  selectElement("#clear-filters").addEventListener("click", () => updateState(CLEARED_FILTERS));
  subscribeToState(controlNames, updateControls);
  addEventListener("pageshow", updateControls); // The browser may restore the values of an earlier visit.
}

function renderFilterChip([key, label]) {
  function removeFilter() {
    updateState({ [key]: "", testPage: "" });
    selectElement("[name=query]").focus();
  }
  return createButton({ class: "chip", title: "Remove this filter", onclick: removeFilter }, `${key}: `, createCode(label));
}

function buildSearchText(testIndex) {
  const status = suite.getStatus(testIndex);
  const evidence = suite.getObservations(testIndex).flatMap(Object.values);
  const fixtureNames = suite.getFixtureDurations(testIndex).map(({ fixture }) => fixture.name);
  const statusWords = [...FILTERS.outcome(status), ...status.resources];
  return [suite.getNodeId(testIndex), suite.getMessage(testIndex), ...statusWords, ...evidence, ...fixtureNames].join("\n").toLowerCase();
}

/** Return rows for the time that the tests spent in higher-scoped fixtures, so that the rows add up to the total. */
function renderFixtureRows(testIndexes) {
  const secondsByFixture = new Map();
  for (const { fixture, seconds } of testIndexes.flatMap(suite.getFixtureDurations)) {
    if (fixture.scope !== "function") secondsByFixture.set(fixture, (secondsByFixture.get(fixture) ?? 0) + seconds);
  }
  const rows = [...secondsByFixture]
    .map(([{ name, scope, location }, seconds]) => [`fixture \`${name}\` at \`${location}\`, ${scope} scope`, seconds])
    .sort((first, second) => second[1] - first[1])
    .slice(0, MAX_FIXTURE_ROWS);
  const otherSeconds = computeSum(testIndexes.map(suite.getSharedSeconds)) - computeSum(rows.map(([, seconds]) => seconds));
  rows.push([`${rows.length ? "other " : ""}higher-scoped fixtures`, otherSeconds]);
  return rows
    .filter(([, seconds]) => seconds >= 0.00005)
    .map(([label, seconds]) =>
      createElement(
        "tr",
        {},
        createElement("td", { colspan: COLUMNS.length - 1 }, renderInlineCode(label)),
        createElement("td", { class: "numeric" }, formatDuration(seconds)),
      ),
    );
}
