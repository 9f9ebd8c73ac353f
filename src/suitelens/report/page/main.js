// Entry point. It is concatenated last, so every other script's constants are initialized.

function initializeTheme() {
  const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
  const toggleButton = selectElement("#theme-toggle");
  const isDarkMode = () => (getState("theme") ? getState("theme") === "dark" : darkModeQuery.matches);
  function updateTheme() {
    document.documentElement.dataset.theme = isDarkMode() ? "dark" : "light";
    toggleButton.setAttribute("aria-pressed", isDarkMode());
  }
  subscribeToState(["theme"], updateTheme);
  darkModeQuery.addEventListener("change", updateTheme);
  toggleButton.addEventListener("click", () => updateState({ theme: isDarkMode() ? "light" : "dark" }, { replace: true }));
}

initializeTheme();
renderTestTable();
renderNotices();
renderMetrics();
renderChanges();
renderTimeParts();
renderCauses();
renderPyramids();
renderFindings();
renderTreemap(); // It reads the page's layout, so it follows the other sections.
initializeNavigation();
