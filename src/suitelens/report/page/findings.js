// The list of findings, each with its source excerpt and its proposed merge, if any.

// Each group name is also the token's CSS class.
const PYTHON_TOKEN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /(?<number>\b\d[\w.]*)/,
    /(?<keyword>\b(?:and|as|assert|async|await|class|def|elif|else|for|from|if|import|in|is|lambda|not|or|pass|return|with|yield|None|True|False)\b)/,
    /\w+|[^]/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function renderFindings() {
  if (!report.findings?.length) return;
  const setFindings = createPaginator({ key: "findingPage", container: selectElement("#finding-list"), pageSize: 20 }, renderFinding);
  const filterButtons = [["", "all", report.findings.length], ...report.ruleCounts].map(([code, name, findingCount]) =>
    createButton(
      { value: code, title: code, onclick: () => updateState({ section: "findings", rule: code, findingPage: "" }) },
      name || code,
      " ",
      createElement("b", {}, formatNumber(findingCount)),
    ),
  );
  selectElement("#rule-filters").append(...filterButtons);
  subscribeToState(["rule"], () => {
    const code = getState("rule");
    for (const button of filterButtons) button.setAttribute("aria-pressed", button.value === code);
    selectElement("#rule-documentation").replaceChildren(...report.rules.filter((rule) => rule.code === code).flatMap(renderRule));
    setFindings(report.findings.filter((finding) => !code || finding.rule === code));
  });
  selectElement("#findings").hidden = false;
}

function createCodeBlock(title, nodes) {
  return createElement("div", {}, createElement("h3", {}, title), createElement("pre", { tabindex: 0 }, nodes));
}

function renderRule({ code, paragraphs, examples }) {
  const blocks = examples.map(([isFlagged, source]) => createCodeBlock(isFlagged ? "Flagged" : "Accepted", highlightPython(source)));
  return [
    ...paragraphs.map((text, index) => createElement("p", {}, index === 0 && createTag(code), renderInlineCode(text))),
    createDisclosure({ id: code, section: "findings" }, "Examples", createElement("div", { class: "code-blocks" }, blocks)),
  ];
}

function renderFinding({ rule, path, span: [line], message, help, source, highlights, fingerprint }, index) {
  const merge = Object.hasOwn(report.merges, fingerprint) && report.merges[fingerprint];
  const flaggedLines = highlights.length ? highlights.map(([highlightedLine]) => highlightedLine) : [line];
  return createDisclosure(
    { id: `${rule} ${path}:${line}`, section: "findings", isExpanded: index === 0 },
    [
      createTag(rule),
      createElement("code", { class: "muted" }, `${path}:${line}`),
      renderInlineCode(message),
      merge && createElement("span", { class: "tag success" }, "merge proposed"),
    ],
    help ? createElement("p", { class: "help muted" }, "Help: ", renderInlineCode(help)) : null,
    createElement(
      "div",
      { class: "code-blocks" },
      source.length > 0 && createCodeBlock("Source", renderExcerpt(source, flaggedLines)),
      merge && createCodeBlock("Proposed merge", highlightPython(merge)),
    ),
  );
}

/**
 * Render `source`, a list of [lineNumber, text] pairs that may have gaps, with line numbers and `flaggedLines` marked.
 * Consecutive lines are highlighted as one block, because a string literal can span lines.
 */
function renderExcerpt(source, flaggedLines) {
  const blocks = [];
  source.forEach(([lineNumber, text], index) => {
    if (source[index - 1]?.[0] === lineNumber - 1) blocks.at(-1).lines.push(text);
    else blocks.push({ lineNumber, lines: [text] });
  });
  const createGutter = (label) => createElement("span", { class: "line-number" }, String(label));
  return blocks.flatMap(({ lineNumber, lines }, index) => {
    const createLine = (number) => createElement(flaggedLines.includes(number) ? "mark" : "span", {}, createGutter(number));
    const nodes = [...(index ? ["\n", createGutter("⋮"), "\n"] : []), createLine(lineNumber)];
    for (const node of highlightPython(lines.join("\n"))) {
      if (node === "\n") nodes.push(node, createLine(++lineNumber));
      else nodes.at(-1).append(node);
    }
    return nodes;
  });
}

/** Return `code` as a list of strings and highlighted spans, in which every newline is a separate item. */
function highlightPython(code) {
  return [...code.matchAll(PYTHON_TOKEN)].flatMap(({ 0: token, groups }) => {
    const tokenType = Object.keys(groups).find((name) => groups[name]);
    return token.split(/(\n)/).map((text) => (tokenType && text !== "\n" ? createElement("span", { class: tokenType }, text) : text));
  });
}
