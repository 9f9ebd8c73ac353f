// A row of the test table, and its expandable details.

/** Return the row of a test, followed by its details if they are expanded. */
function renderTestRow(testIndex) {
  const { size, marker, markerState, resources, outcome } = suite.getStatus(testIndex);
  const message = suite.getMessage(testIndex);
  const toggleButton = createButton(
    { class: "unstyled code test-toggle", onclick: () => toggleItem(suite.getNodeId(testIndex), "tests") },
    createElement("span", { class: "muted" }, suite.getFile(testIndex)),
    suite.getName(testIndex),
  );
  const row = createElement(
    "tr",
    { class: "test", "data-index": testIndex },
    createElement("td", {}, toggleButton, message && createElement("div", { class: "code error message" }, message)),
    createElement("td", { class: "size-label", "data-size": size }, size),
    createElement("td", { class: `marker ${markerState === "marked too small" ? "error" : "muted"}`, title: markerState }, marker),
    createElement("td", {}, resources.map(createTag)),
    createElement("td", { class: isFailure(outcome) ? "error" : "muted" }, outcome),
    createElement("td", { class: "numeric" }, outcome === "not run" ? "–" : formatDuration(suite.getSeconds(testIndex))),
  );
  const fragment = document.createDocumentFragment();
  fragment.append(row);
  updateDetailsRow(row);
  return fragment;
}

function updateDetailsRow(row) {
  const testIndex = Number(row.dataset.index);
  const isExpanded = isToggled(suite.getNodeId(testIndex));
  const detailsRow = row.nextElementSibling?.matches(".test-details") ? row.nextElementSibling : null;
  row.querySelector(".test-toggle").ariaExpanded = String(isExpanded);
  if (!isExpanded) detailsRow?.remove();
  else if (!detailsRow) {
    const cell = createElement("td", { colspan: COLUMNS.length }, renderTestDetails(testIndex));
    row.after(createElement("tr", { class: "test-details" }, cell));
  }
}

function renderTestDetails(testIndex) {
  const { size, reason, isComplete, outcome } = suite.getStatus(testIndex);
  const sharedSeconds = suite.getSharedSeconds(testIndex);
  const line = suite.getLine(testIndex);
  const nodeId = suite.getNodeId(testIndex);
  const changes = (report.changes?.groups ?? []).flatMap(({ name, rows }) =>
    rows.filter(([other]) => other === nodeId).map(([, description]) => (description ? `${name} (${description})` : name)),
  );
  const notes = [
    changes.length > 0 && `Compared with ${report.changes.oldRun}: ${changes.join(", ")}.`,
    !isComplete && (outcome === "not run" ? "It was not run." : "It did not run to completion, so it may be larger."),
    sharedSeconds >= 0.001 && `It also spent ${formatDuration(sharedSeconds)} on fixtures that it shares with other tests.`,
  ];
  const observationItems = suite.getObservations(testIndex).map(({ resource, details, location, fixture }) =>
    createElement(
      "li",
      {},
      createTag(resource),
      createCode(details),
      location && [" at ", createCode(location)],
      fixture && [" through fixture ", createCode(fixture)],
    ),
  );
  const fixtureItems = suite.getFixtureDurations(testIndex).map(({ fixture, seconds }) =>
    createElement("li", {}, createTag(formatDuration(seconds)), "fixture ", createCode(fixture.name), " at ", createCode(fixture.location)),
  );
  return [
    createElement("p", {}, createCode(suite.getPath(testIndex) + (line ? `:${line}` : "")), reason ? ` (${size}): ${reason}` : null),
    createElement("p", { class: "muted" }, notes.filter(Boolean).join(" ")),
    createElement("ul", {}, observationItems, fixtureItems),
    renderCommand(`pytest ${quoteShellArgument(getRunnableId(testIndex))}`),
  ];
}

/** Return an argument that selects the test. pytest cannot match a redacted parameter ID, so that selects all cases. */
function getRunnableId(testIndex) {
  const parameters = suite.getParameters(testIndex);
  const nodeId = suite.getFile(testIndex) + suite.getFunction(testIndex) + (/\*\*\*|<\w+>/.test(parameters) ? "" : parameters);
  return /^[-@]/.test(nodeId) ? `./${nodeId}` : nodeId;
}

function quoteShellArgument(text) {
  return /^[\w%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function renderCommand(command) {
  const code = createCode(command);
  async function copyCommand() {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // The clipboard is unavailable over HTTP, and in a sandboxed frame.
    }
  }
  const button = createButton({ onclick: copyCommand }, "Copy");
  return createElement("p", { class: "command" }, code, button);
}
