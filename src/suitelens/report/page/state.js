// The view state. It is stored in the URL's fragment, so reloading, Back and a shared link all restore it.

const subscribers = [];
let viewState = new URLSearchParams(location.hash.slice(1));

const getState = (key) => viewState.get(key) ?? "";
const isToggled = (id) => viewState.getAll("toggled").includes(id.toWellFormed());

/** Call `render` now, and whenever the value of one of `keys` changes. */
function subscribeToState(keys, render) {
  subscribers.push({ keys, render });
  render();
}

function applyState(newState) {
  const oldState = viewState;
  viewState = newState;
  const hasChanged = (key) => JSON.stringify(oldState.getAll(key)) !== JSON.stringify(newState.getAll(key));
  for (const { keys, render } of subscribers) if (keys.some(hasChanged)) render();
}

/**
 * Apply `changes`, whose values are strings or arrays. An empty value removes its key.
 * With `replace`, no history entry is added.
 */
function updateState(changes, { replace = false } = {}) {
  const newState = new URLSearchParams(viewState);
  for (const [key, values] of Object.entries(changes)) {
    newState.delete(key);
    for (const value of [values].flat()) if (value !== "") newState.append(key, value);
  }
  if (String(newState) === String(viewState)) return;
  history[replace ? "replaceState" : "pushState"](true, "", `#${newState}`);
  applyState(newState);
}

/** Expand or collapse the item `id` of `section`. The state lists the items that differ from their default. */
function toggleItem(id, section) {
  const otherIds = viewState.getAll("toggled").filter((other) => other !== id.toWellFormed());
  updateState({ section, toggled: isToggled(id) ? otherIds : [...otherIds, id] });
}

function revealElement(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

function showSection(id, changes = {}) {
  updateState({ ...changes, section: id });
  revealElement(document.getElementById(id));
}

/** Add the links and keyboard shortcuts for the visible sections, and follow the browser's history. */
function initializeNavigation() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  const createLink = (section, ...children) => {
    const onclick = (event) => {
      event.preventDefault();
      showSection(section.id);
    };
    return createElement("a", { href: `#section=${section.id}`, onclick }, ...children);
  };
  sections.forEach((section, index) => {
    const link = createLink(section, section.dataset.title);
    Object.assign(link, { title: `Press ${index + 1}`, ariaKeyShortcuts: String(index + 1) });
    selectElement("header nav").append(link);
    const neighbors = [sections[index - 1], sections[index + 1]].filter(Boolean);
    const skipLinks = neighbors.map((neighbor) => createLink(neighbor, `Go to ${neighbor.dataset.title}`));
    section.prepend(createElement("div", { class: "skip-links" }, skipLinks));
  });
  selectElement("#shortcuts").append(`Keys: 1 to ${sections.length} go to a section, and / searches the tests.`);
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    if (event.key === "/") selectElement("[name=query]").focus();
    else if (sections[event.key - 1]) showSection(sections[event.key - 1].id);
    else return;
    event.preventDefault();
  });

  // The browser restores the scroll position of a history entry that has been visited.
  function revealLinkedSection() {
    const section = sections.find(({ id }) => id === getState("section"));
    section?.scrollIntoView();
    section?.querySelector("tr.test-details")?.scrollIntoView({ block: "nearest" });
    history.replaceState(true, "");
  }
  addEventListener("popstate", (event) => {
    applyState(new URLSearchParams(location.hash.slice(1)));
    if (!event.state) revealLinkedSection();
  });
  subscribeToState(["toggled"], () => document.querySelectorAll("details[data-id]").forEach(updateDisclosure));
  revealLinkedSection();
}

/** Create a details element whose expansion is part of the state. */
function createDisclosure({ id, section, isExpanded }, summaryNodes, ...children) {
  const onclick = (event) => {
    event.preventDefault();
    toggleItem(id, section);
  };
  const attributes = { "data-id": id, "data-expanded": isExpanded && "" };
  const details = createElement("details", attributes, createElement("summary", { onclick }, summaryNodes), ...children);
  updateDisclosure(details);
  return details;
}

function updateDisclosure(details) {
  details.open = "expanded" in details.dataset !== isToggled(details.dataset.id);
}

/**
 * Render a list in `container`, `pageSize` items at a time, with the page controls inserted after `anchor`.
 * The state's `key` holds the page number. Return a function that replaces the items.
 */
function createPaginator({ key, container, anchor = container, pageSize }, renderItem) {
  let items = [];
  const getPageCount = () => Math.max(Math.ceil(items.length / pageSize), 1);
  const getPageNumber = () => Math.min(Math.max(Number.parseInt(getState(key)) || 1, 1), getPageCount());
  const rangeLabel = createElement("span");
  const previousButton = createButton({ onclick: () => showPage(getPageNumber() - 1) }, "Previous");
  const nextButton = createButton({ onclick: () => showPage(getPageNumber() + 1) }, "Next");
  const controls = createElement("div", { class: "paginator" }, rangeLabel, previousButton, nextButton);
  anchor.after(controls);

  function showPage(pageNumber) {
    if (pageNumber < 1 || pageNumber > getPageCount()) return;
    updateState({ [key]: String(pageNumber), section: container.closest("section")?.id ?? "" });
    if (anchor.getBoundingClientRect().top < selectElement("header").offsetHeight) revealElement(anchor);
  }

  function renderPage() {
    const startIndex = (getPageNumber() - 1) * pageSize;
    const endIndex = Math.min(startIndex + pageSize, items.length);
    container.replaceChildren(...items.slice(startIndex, endIndex).flatMap(renderItem));
    rangeLabel.textContent = `${formatNumber(startIndex + 1)}–${formatNumber(endIndex)} of ${formatNumber(items.length)}`;
    // The `disabled` attribute would remove keyboard focus from the button on the first or last page.
    previousButton.setAttribute("aria-disabled", startIndex === 0);
    nextButton.setAttribute("aria-disabled", endIndex === items.length);
    controls.hidden = items.length <= pageSize;
  }

  subscribeToState([key], renderPage);
  return (newItems) => {
    items = newItems;
    renderPage();
  };
}
