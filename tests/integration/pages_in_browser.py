"""Uses a report and the index page in headless Chromium. Run by report.rs, with their URLs and the report's link."""

import os
import shutil
import sys

from selenium.webdriver import Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.common.by import By

report_url, index_url, report_link = sys.argv[1:]

options = ChromeOptions()
options.binary_location = shutil.which("chromium")
options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
for argument in [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]:
    options.add_argument(argument)

# Given a driver, Selenium does not look for one to download.
driver = shutil.which("chromedriver")
assert driver

with Chrome(options, ChromeService(driver)) as browser:

    def element(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def visible(selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).length"
        return browser.execute_script(script, selector)

    def fits_a_phone():
        phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        return browser.execute_script("return document.documentElement.scrollWidth") <= 375

    browser.get(report_url)
    assert (visible("#changes .change"), visible("#changes svg")) == (8, 1)
    element("#search").send_keys("s3:*")
    assert visible("#changes .change") == 1
    element("#search").send_keys(Keys.BACKSPACE * 4)
    element("#tools [value=replace]").click()
    assert visible("#changes .change") == 6
    element("#fold").click()
    assert visible("#changes .rows") == 0
    element("#changes .change.update > summary").click()
    assert visible("#changes .rows") == 1
    assert browser.title == "shop: Destroys 3 resources"
    assert browser.execute_script("return [document.images.length, document.scripts.length]") == [0, 1]
    assert fits_a_phone()

    browser.get(index_url)
    assert all(word in element("tbody").text for word in ["shop", "applied", "report", "never"])
    assert element("a").get_attribute("href") == report_link
    assert fits_a_phone()

    # A request that a page's policy blocked would show in the console.
    assert browser.get_log("browser") == []
