// The summary sections: notices, metrics, changes, size pyramids, the parts of the time, and causes.

function renderNotices() {
  const renderNotice = ([text, isError]) => createElement("p", { class: isError ? "notice error" : "notice" }, renderInlineCode(text));
  const setNotices = createPaginator({ key: "noticePage", container: selectElement("#notices"), pageSize: 5 }, renderNotice);
  setNotices(report.notices);
}

function createMetric(title, value, note) {
  const valueElement = createElement("dd", { class: "value" }, value);
  return createElement("div", {}, createElement("dt", {}, title), valueElement, createElement("dd", {}, note));
}

function createTargetNote({ target_description: targetDescription, is_missed: isMissed }) {
  const text = targetDescription && `${isMissed ? "missed" : "target"}: ${targetDescription}`;
  return createElement("span", { class: isMissed ? "error" : "muted" }, text);
}

function renderMetrics() {
  const outcomeNodes = report.outcomes.flatMap(([outcome, count]) => [
    ", ",
    createButton(
      {
        class: `unstyled link${isFailure(outcome) ? " error" : ""}`,
        onclick: () => showTests({ outcome: isFailure(outcome) ? ANY_FAILURE : formatOutcome(outcome) }),
      },
      `${formatNumber(count)} ${formatOutcome(outcome)}`,
    ),
  ]);
  const metrics = [createMetric("Tests", formatNumber(testCount), outcomeNodes.slice(1))];
  if (report.hasRun) metrics.push(createMetric("Time", ...report.duration));
  if (!report.hasRun) {
    metrics.push(createMetric("Size markers", formatNumber(testCount - report.unsizedCount), `in ${formatCount(testCount, "test")}`));
  } else if (report.unsizedCount < testCount) {
    const [smallTier] = report.pyramid;
    metrics.push(createMetric("Small tests", formatPercent(smallTier.share), createTargetNote(smallTier)));
  }
  if (report.findings) {
    const note = report.ruleCounts.length ? `from ${formatCount(report.ruleCounts.length, "rule")}` : "nothing to report";
    metrics.push(createMetric("Findings", formatNumber(report.findings.length), note));
  }
  selectElement("#metrics").append(...metrics);
}

function renderChanges() {
  if (!report.changes) return;
  report.changes.groups.forEach(({ name, title, rows, hasTests }, index) => {
    function renderChange([nodeId, description]) {
      const link = createButton({ class: "unstyled link code", onclick: () => showTests({ test: nodeId, toggled: nodeId }) }, nodeId);
      return createElement("li", {}, hasTests ? link : createCode(nodeId), createElement("span", { class: "muted" }, ` ${description}`));
    }
    const list = createElement("ul");
    selectElement("#change-groups").append(createDisclosure({ id: name, section: "changes", isExpanded: index === 0 }, title, list));
    const setRows = createPaginator({ key: `changePage${index}`, container: list, pageSize: 25 }, renderChange);
    setRows(rows);
  });
  selectElement("#change-headline").append(`Compared with ${report.changes.oldRun}. ${report.changes.headline}`);
  selectElement("#changes").hidden = false;
}

function renderPyramids() {
  if (!testCount) return;
  const tiers = report.pyramid.toReversed();

  function renderTier(tier, share, valueNodes, target) {
    return createButton(
      { class: "tier", "data-size": tier.size, onclick: () => showTests({ tier: tier.size }) },
      tier.size,
      createElement(
        "span",
        { class: "bar-track" },
        createElement("span", { class: "bar", style: { width: share ? `max(${share}%, 3px)` : "0" } }),
        target !== null && createElement("span", { class: "target", style: { width: `${target}%` } }),
      ),
      createElement("span", { class: "tier-value" }, createElement("b", {}, formatPercent(share)), ...valueNodes),
    );
  }

  function renderCountTier(tier) {
    const note = createElement("small", {}, createTargetNote(tier));
    return renderTier(tier, tier.share, [` · ${formatNumber(tier.test_count)}`, note], tier.target);
  }

  function renderTimeTier(tier) {
    const meanDuration = tier.test_count ? `${formatDuration(tier.seconds / tier.test_count)} a test` : "";
    const note = createElement("small", { class: "muted" }, meanDuration);
    return renderTier(tier, tier.time_share, [` · ${formatDuration(tier.seconds)}`, note], null);
  }

  const createPyramid = (title, renderRow) => createElement("div", {}, createElement("h3", {}, title), tiers.map(renderRow));
  if (report.unsizedCount < testCount) {
    selectElement("#pyramids").append(
      createPyramid(report.hasRun ? "By count" : "By marker, as a share of all tests", renderCountTier),
      report.hasRun ? createPyramid("By time", renderTimeTier) : "",
    );
  }
  const notes = report.sizeNotes.filter(Boolean);
  selectElement("#size-notes").append(notes.map((note) => `${note}.`).join(" "));
  selectElement("#sizes").hidden = false;
}

function renderTimeParts() {
  const rows = report.timeParts.map(([duration, share, label]) =>
    createElement(
      "li",
      {},
      createElement("b", { class: "numeric" }, duration),
      createElement("span", { class: "numeric muted" }, share),
      createElement("span", { class: "meter" }, createElement("span", { style: { width: share } })),
      renderInlineCode(label),
    ),
  );
  selectElement("#time-parts").append(...rows);
  if (rows.length) selectElement("#time").hidden = false;
}

function renderCauses() {
  if (!report.causes.length) return;

  function renderCause([index, { title, description, advice, seconds, resources, testIndexes, soleCauseCount }]) {
    const link = createButton({ class: "unstyled link", onclick: () => showTests({ cause: String(index + 1) }) }, renderInlineCode(title));
    return createElement(
      "tr",
      {},
      createElement(
        "td",
        {},
        link,
        createElement("div", { class: "muted" }, resources.map(createTag), renderInlineCode(description)),
        advice && createElement("div", { class: "hint" }, "Hint: ", renderInlineCode(advice)),
      ),
      createElement("td", { class: "numeric" }, createElement("b", {}, seconds === null ? "–" : formatDuration(seconds))),
      createElement("td", { class: "numeric", "data-label": "Tests" }, formatNumber(testIndexes?.length ?? testCount)),
      createElement("td", { class: "numeric", "data-label": "Only cause" }, resources.length ? formatNumber(soleCauseCount) : null),
    );
  }

  const options = { key: "causePage", container: selectElement("#causes tbody"), anchor: selectElement("#causes table"), pageSize: 8 };
  const setCauses = createPaginator(options, renderCause);
  setCauses([...report.causes.entries()]);
  selectElement("#causes").hidden = false;
}
