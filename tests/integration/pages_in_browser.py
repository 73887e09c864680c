"""Uses tfrelay's pages in headless Chromium. Takes the name of one function here, and its URLs."""

import os
import shutil
import sys

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


def start():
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
        "--hide-scrollbars",
        "--disable-features=BackForwardCache",
        "--window-size=1200,900",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]:
        options.add_argument(argument)
    # Given a driver, Selenium does not look for one to download.
    driver = shutil.which("chromedriver")
    assert driver
    return Chrome(options, ChromeService(driver))


def element(selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def visible(selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return browser.execute_script(script, selector)


def shows(selector, *parts):
    text = " ".join(visible(selector))
    assert all(part in text for part in parts), text


def follow(text, within="body"):
    element(within).find_element(By.PARTIAL_LINK_TEXT, text).click()


def search(text):
    element("#search").send_keys(Keys.CONTROL + "a")
    element("#search").send_keys(Keys.BACKSPACE + text)


def fits_a_phone():
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375


def every_kind_of_change(report):
    browser.get(report)
    assert browser.title == "shop: Destroys 1 resource and replaces 2"
    assert browser.execute_script("return [document.images.length, document.scripts.length]") == [0, 1]
    assert (len(visible("#changes .change")), len(visible("#changes svg"))) == (8, 1)
    search("s3:*")
    assert len(visible("#changes .change")) == 1
    search("")
    element("#tools [value=replace]").click()
    assert len(visible("#changes .change")) == 6
    element("#fold").click()
    assert visible("#changes .rows") == []

    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    assert len(visible("#changes .change > .rows")) == 8
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "screen"})

    follow("swapped", "#destroyed")
    shows("#changes .rows", "triggers_replace")

    search("kept")
    shows("#changes .rows div", "input.kept")
    search("size")
    shows("#outputs", "size")
    search("provisioner")
    assert len(visible("#changes .change")) == 1
    shows("#changes .change", "terraform_data.page")
    search("nowhere")
    assert visible(".item") == []

    browser.get("about:blank")
    browser.back()
    is_filtered = bool(element("#search").get_attribute("value"))
    assert len(visible("#changes .change")) == (0 if is_filtered else 8)

    search("")
    fits_a_phone()
    element("#unfold").click()
    browser.execute_script("[...document.querySelectorAll('#changes summary')].at(-1).focus()")
    for _ in range(8):
        ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        tops = "return [document.activeElement.getBoundingClientRect().top, tools.getBoundingClientRect().bottom]"
        focused, toolbar = browser.execute_script(tops)
        assert focused >= toolbar, (focused, toolbar)


def access(report):
    browser.get(report)
    fits_a_phone()
    shows("h1", "widens access")
    shows("#access [data-kind=iam].delete", "another account", "iam:PassRole", "administrator policy")
    shows("#access [data-kind=iam].update", "aws_sqs_queue_policy.orders[0]", "known only after apply")
    shows("#access [data-kind=iam].create", "no longer allows s3:Get*")
    shows("#access [data-kind=network]", "tcp 22 from 0.0.0.0/0")
    shows("#access [data-kind=public]", "turns off block_public_policy")

    element("#fold").click()
    follow("aws_security_group.web", "#access")
    rows = [row.split(" = ") for row in visible("#changes .change[open] > .rows > div")]
    assert all(path.startswith("+ ingress[") for path, _ in rows), rows
    assert {'"0.0.0.0/0"', "22", '"tcp"'} <= {value for _, value in rows} and "80" not in str(rows), rows


def preflight(report):
    browser.get(report)
    fits_a_phone()
    shows("h1", "Takes over what exists")
    shows("main > section:first-of-type [data-check=name_taken]", "aws_sns_topic.seen", "a later destroy deletes it")
    shows("#preflight pre", "to = aws_sns_topic.seen")


def from_the_index(index):
    browser.get(index)
    fits_a_phone()
    lines = "return [...document.querySelectorAll('tbody th, .badge, td a')].map(e => e.getClientRects().length)"
    assert set(browser.execute_script(lines)) == {1} and element("tbody th").size["height"] < 40
    shows("tbody", "shop-production", "apply failed")

    follow("report", "[data-label='Last apply']")
    shows("header", "The apply failed", "terraform_data.broken", "Next:")
    fits_a_phone()
    for link, text in [("apply.txt", "did not finish"), ("plan.txt", "will be created"), ("report", "If you approve")]:
        follow(link, "nav")
        shows("body", text)
        browser.back()

    follow("history")
    fits_a_phone()
    failed, applied = visible("li")
    assert "apply failed" in failed and "2 added" in applied, (failed, applied)
    assert ["git switch --detach" in run for run in (failed, applied)] == [False, True]
    follow("outcome", "li:last-child")
    shows("h1", "Applied")

    follow("All stacks")
    follow("report", "[data-label='Last check']")
    shows("header", "The drift check failed", "no-such-program")


def served(root):
    browser.get(root)
    shows("[data-label=Versions]", "terraform 1.", "hashicorp/random 3.", "module v1.2.0")
    follow("report", ".failed-plan")
    shows("header", "Failed", "nowhere")
    follow("History", "nav")
    follow("plan", "li")
    shows("h1", "nothing is destroyed")
    follow("plan.txt", "nav")
    shows("body", "will be created")
    browser.back()
    follow("Outcome", "nav")
    shows("h1", "Applied")
    follow("All stacks")
    assert browser.current_url == f"{root}index.html"

    browser.get(f"{root}forged/report.html")
    assert browser.title == "forged" and "Content Security Policy" in str(browser.get_log("browser"))


def long_report(report):
    def scrolled():
        return browser.execute_script("return scrollY")

    browser.get(report)
    link = element("#destroyed li:last-child a")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
    at_list = scrolled()
    link.click()
    at_change = scrolled()
    assert at_change > at_list
    element("#search").click()
    for _ in range(3):
        ActionChains(browser).send_keys(Keys.TAB).perform()
        assert scrolled() == at_change
    browser.back()
    WebDriverWait(browser, 30).until(lambda _: scrolled() == at_list)

    element("#fold").click()
    search("destroyed")
    assert (len(visible("#changes .change")), visible("#changes .rows")) == (39, [])

    fits_a_phone()
    assert element("#destroyed").location["y"] < element("#facts").location["y"] < element("#changes").location["y"]


def units(report):
    browser.get(report)
    shows("#changes h3", "is applied as shown", "is planned again at apply")
    search("envs/b")
    assert [name.split()[1] for name in visible("#changes h3")] == ["envs/b"] and visible("#changes .change")


def picture_down_to(url, selector):
    """Saves the page from its top to the end of that element."""
    screen = {"width": 1000, "height": 3000, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(url)
    last = element(selector).rect
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", screen | {"height": int(last["y"] + last["height"]) + 12}
    )
    browser.save_screenshot("picture.png")


def picture_of_report(report):
    picture_down_to(report, "#access [data-kind=public]")
    shows("#preflight", "aws_sqs_queue.orders")


def picture_of_fleet(report):
    picture_down_to(report, "#risk")
    shows("body", "11 alike, 1 differs")


def picture_of_comment(pull_request):
    browser.set_window_size(1200, 2000)
    browser.get(pull_request)
    element(".timeline-item.comment:not(.first) .comment-container").screenshot("picture.png")
    # Gitea's own messages are no fault of the comment's.
    browser.get_log("browser")


with start() as browser:
    globals()[sys.argv[1]](*sys.argv[2:])
    # A request that a page's policy blocked would show in the console.
    assert browser.get_log("browser") == []
