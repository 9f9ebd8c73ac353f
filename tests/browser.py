"""Debian's Chromium and Firefox, driven through Selenium, and a page object that takes CSS selectors."""

import shutil

import pytest

DESKTOP_SIZE, PHONE_SIZE = (1280, 800), (390, 800)
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
ERROR_RECORDER = "<script>window.errors = []; addEventListener('error', (event) => errors.push(event.message))</script>"


def start_browser(name):
    """Return a headless driver. With explicit paths, Selenium downloads nothing."""
    webdriver = pytest.importorskip("selenium.webdriver", reason="the browser tests need selenium")
    browser_path, driver_path = (
        shutil.which(program) or pytest.skip(f"the browser tests need {program} on PATH") for program in PROGRAMS[name]
    )
    prefix = "Chrome" if name == "chromium" else "Firefox"
    options = getattr(webdriver, f"{prefix}Options")()
    options.binary_location, options.enable_bidi = browser_path, True
    for argument in ["--headless", "--no-sandbox", "--disable-gpu"] if name == "chromium" else ["--headless"]:
        options.add_argument(argument)
    return getattr(webdriver, prefix)(options, getattr(webdriver, f"{prefix}Service")(driver_path))


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open_url(self, url, size=DESKTOP_SIZE):
        self.driver.get("about:blank")
        viewport = {"width": size[0], "height": size[1]}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self.driver.get(url)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find_element(self, selector, text=""):
        """Return the first element that matches `selector` and contains `text`."""
        script = "[...document.querySelectorAll(arguments[0])].find((node) => node.textContent.includes(arguments[1]))"
        element = self.evaluate(script, selector, text)
        assert element, f"no {selector} contains {text!r}"
        return element

    def click_element(self, selector, text=""):
        element = self.find_element(selector, text)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)  # The header may cover it.
        element.click()

    def activate_element(self, selector):
        self.evaluate("arguments[0].focus()", self.find_element(selector))
        self.press_keys("ENTER")

    def press_keys(self, *keys):
        """Type each of `keys`: either text, or the name of a special key, such as ENTER."""
        webdriver = pytest.importorskip("selenium.webdriver")
        webdriver.ActionChains(self.driver, duration=0).send_keys(
            *(getattr(webdriver.Keys, key, key) for key in keys)
        ).perform()

    def search_tests(self, query):
        self.evaluate("(box => { box.focus(); box.select(); })(document.querySelector('[name=query]'))")
        self.press_keys(query)

    def get_texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map((node) => node.innerText)", selector)

    def get_text(self, selector):
        return "\n".join(self.get_texts(selector))

    def get_test_names(self):
        return [text.split("::", 1)[1] for text in self.get_texts("button.test-toggle")]

    def get_box(self, selector):
        return self.evaluate("arguments[0].getBoundingClientRect().toJSON()", self.find_element(selector))

    def is_in_view(self, selector):
        box, (width, height) = self.get_box(selector), self.evaluate("[innerWidth, innerHeight]")
        top = 0 if selector.startswith("header") else self.get_box("header")["bottom"]
        return box["width"] > 0 and box["left"] >= 0 and box["right"] <= width and top <= box["top"] < height
