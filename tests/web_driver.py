"""Headless Chromium and Firefox behind one interface, for tests of HTML files."""

import base64
import os
import subprocess

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from support import require_program

BROWSER_NAMES = ["chromium", "firefox"]

# Only a failing test waits this long.
_TIMEOUT_SECONDS = 120
_VIEWPORT_HEIGHT = 800

# A blocked request or script is not a JavaScript error, so log it as one.
_LOG_VIOLATIONS_SCRIPT = """() => addEventListener(
  "securitypolicyviolation", (event) => console.error(`Blocked ${event.effectiveDirective}`))"""
_FIND_VISIBLE_SCRIPT = """return [...document.querySelectorAll(arguments[0])]
  .filter((node) => node.checkVisibility())"""


def _start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = require_program("chromium"), True
    for flag in ("headless", "disable-gpu", "disable-component-update"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(require_program("chromedriver")))


def _start_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = require_program("firefox-esr"), True
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(require_program("geckodriver")))


class Browser:
    """One tab. `errors` collects its console messages, exceptions and policy violations."""

    def __init__(self, name):
        self.driver = {"chromium": _start_chromium, "firefox": _start_firefox}[name]()
        self.errors = []
        client_config = self.driver.command_executor.client_config
        client_config.websocket_timeout, client_config.websocket_interval = _TIMEOUT_SECONDS, 0.01
        self.driver.script.add_console_message_handler(self.errors.append)
        self.driver.script.add_javascript_error_handler(self.errors.append)
        self.driver.script.add_preload_script(_LOG_VIOLATIONS_SCRIPT)

    def open_url(self, url, width=1280):
        """Load `url` as a new document, even if only its fragment differs from the current one."""
        self.driver.get("about:blank")
        viewport = {"width": width, "height": _VIEWPORT_HEIGHT}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport)
        self.driver.get(url)

    def open_file(self, path, fragment="", width=1280):
        self.open_url(path.as_uri() + fragment, width)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait_until(self, condition):
        return WebDriverWait(self.driver, _TIMEOUT_SECONDS, 0.05).until(lambda _: condition())

    def wait_for_text(self, selector, expected_text):
        """Wait until the document has loaded and a match of `selector` shows `expected_text`."""
        self.wait_until(
            lambda: (
                self.evaluate("document.readyState") == "complete"
                and expected_text in self.get_texts(selector)
            )
        )

    def get_texts(self, selector):
        """Return the rendered text of each visible match of `selector`, on one line."""
        script = f"{_FIND_VISIBLE_SCRIPT}.map((node) => node.innerText ?? node.textContent)"
        return [" ".join(text.split()) for text in self.driver.execute_script(script, selector)]

    def find_element(self, selector, text=None):
        """Return the first visible match of `selector` that has `text`, scrolled into view."""
        index = 0 if text is None else self.get_texts(selector).index(text)
        script = f"{_FIND_VISIBLE_SCRIPT}[arguments[1]]"
        element = self.driver.execute_script(script, selector, index)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def fill_input(self, selector, text):
        """Replace the value in one input event, as pasting does."""
        self.driver.execute_script(
            "arguments[0].focus(); arguments[0].value = arguments[1];"
            "arguments[0].dispatchEvent(new Event('input'))",
            self.find_element(selector),
            text,
        )

    def press_keys(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def is_in_viewport(self, selector):
        """Return True if both ends of the first match of `selector` are on screen and uncovered."""
        return self.driver.execute_script(
            """const box = arguments[0].getBoundingClientRect();
            return [box.left + 2, box.right - 2].every((x) =>
              arguments[0].contains(document.elementFromPoint(x, box.top + box.height / 2)))""",
            self.driver.find_element(By.CSS_SELECTOR, selector),
        )

    def use_dark_styles(self):
        """Apply the rules for a dark colour scheme. WebDriver cannot emulate one in Firefox."""
        self.driver.execute_script(
            """[...document.styleSheets[0].cssRules]
              .find((rule) => rule.media?.mediaText.includes("dark")).media.mediaText = "screen";
            document.documentElement.style.colorScheme = "dark";"""
        )

    def print_to_text(self):
        """Print the page to a PDF, and return the text in it."""
        # `driver.print_page` has a fixed timeout of 10 s in Chromium.
        pdf = base64.b64decode(
            self.driver.browsing_context.print(self.driver.current_window_handle)
        )
        command = [require_program("pdftotext"), "-raw", "-", "-"]
        text = subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()
        return " ".join(text.split())
