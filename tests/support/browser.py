"""Open a report in headless Chromium. `python -m tests.support.browser FILE.html` prints its rendering time."""

import shutil
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_chromium():
    return next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        with closing(playwright.chromium.launch(executable_path=find_chromium(), args=flags)) as browser:
            yield browser


@contextmanager
def open_page(browser, path, fragment="", width=1280, height=900):
    """Yield the rendered page, and assert that it raises no error and requests no other resource."""
    url, errors = Path(path).resolve().as_uri(), []
    with closing(browser.new_context(viewport={"width": width, "height": height}, offline=True)) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or errors.append(request.url))
        page.goto(url + fragment)
        assert not errors, errors
        page.wait_for_selector("body[data-ready]")
        yield page
        assert not errors, errors


if __name__ == "__main__":
    with launch_browser() as browser, open_page(browser, sys.argv[1]) as page:
        script = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))))"
        print(f"Rendered in {page.evaluate(script) / 1000:.2f} s")
