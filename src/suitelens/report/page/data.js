// Accessors for the JSON that html.py embeds.
// A test is identified by its index in the columns: creating 200,000 objects would slow the page load.

const report = JSON.parse(selectElement("#data").textContent);
const SIZES = ["small", "medium", "large", "xlarge"];
const formatOutcome = (outcome) => (outcome === "not_run" ? "not run" : outcome);
const isFailure = (outcome) => outcome === "failed" || outcome === "error";

function getMarkerState(marker, size) {
  if (!marker) return "unmarked";
  if (!size) return "marked, not measured";
  const difference = SIZES.indexOf(marker) - SIZES.indexOf(size);
  return difference < 0 ? "marked too small" : difference > 0 ? "marked too large" : "marked right";
}

function createSuite(columns) {
  const createGetter = ({ values, codes }) => (testIndex) => values[codes[testIndex]];
  const statuses = columns.status.values.map(([outcome, size, marker, resources, reason, isComplete]) => ({
    outcome: formatOutcome(outcome),
    size: size ?? marker ?? "no size",
    rank: SIZES.indexOf(size ?? marker),
    marker,
    markerState: getMarkerState(marker, size),
    resources,
    reason,
    isComplete,
  }));
  const getFile = createGetter(columns.file);
  const getFunction = createGetter(columns.function);
  const getParameters = createGetter(columns.parameters);
  const getObservationRows = createGetter(columns.observations);
  const getFixtureRows = createGetter(columns.fixtures);
  const getName = (testIndex) => getFunction(testIndex) + getParameters(testIndex);
  const getSeconds = (testIndex) => columns.microseconds[testIndex] / 1e6;
  const getSharedSeconds = (testIndex) => columns.sharedMicroseconds[testIndex] / 1e6;
  return {
    testIndexes: columns.line.map((_, testIndex) => testIndex),
    statuses,
    getFile,
    getFunction,
    getParameters,
    getName,
    getSeconds,
    getSharedSeconds,
    getTotalSeconds: (testIndex) => getSeconds(testIndex) + getSharedSeconds(testIndex),
    getNodeId: (testIndex) => getFile(testIndex) + getName(testIndex),
    getPath: createGetter(columns.path),
    getMessage: createGetter(columns.message),
    getFixtureDurations: (testIndex) =>
      getFixtureRows(testIndex).map(([index, microseconds]) => ({ fixture: report.fixtures[index], seconds: microseconds / 1e6 })),
    getLine: (testIndex) => columns.line[testIndex],
    getStatus: createGetter({ values: statuses, codes: columns.status.codes }),
    getObservations: (testIndex) =>
      getObservationRows(testIndex).map(([resource, details, location, fixture]) => ({ resource, details, location, fixture })),
  };
}

const suite = createSuite(report.tests);
const testCount = suite.testIndexes.length;
