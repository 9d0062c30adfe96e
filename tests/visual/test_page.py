"""A page works from a local file in a real browser. Those tests are skipped where there is none, except in CI."""

import os
import shutil
import sys

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import WebDriverWait

import discmech as dm
from discmech._visual import page

from support.pictures import pixels, tinted

NAME = "</script><img src=x onerror=alert(1)> $a$ [DATA] &amp; \"'"
FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--enable-unsafe-swiftshader",
    "--use-angle=swiftshader",
    "--window-size=800,640",
]


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium and its driver are not installed.")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


@pytest.fixture(scope="module")
def run():
    """An arm along x, which swings down."""
    arm = dm.Body(NAME, 1, [0.02, 0.1, 0.1], [1, 0, 0], shapes=dm.shapes.Box([0.8, 0.1, 0.1]))
    hinge = dm.joints.Revolute("ground", NAME, at=[0, 0, 0], axis=[0, 1, 0])
    return dm.integrate(dm.Mechanism([arm], [hinge]).problem(t_end=0.62), h=0.01)


def until(browser, condition):
    return WebDriverWait(browser, 15, 0.1).until(lambda _: condition())


def clock(browser):
    return browser.find_element("id", "clock").text


def blue(browser):
    """The blue pixels, without those of the controls."""
    image = pixels(browser.get_screenshot_as_png())[:-45]
    image[:60] = 255
    return tinted(image, "b")


def visit(browser, path):
    browser.get(path.as_uri())
    until(browser, lambda: clock(browser))
    until(browser, lambda: len(blue(browser)))
    return blue(browser)


def slide_to_the_end(browser, caption):
    browser.find_element("id", "time").send_keys(webdriver.Keys.END)
    until(browser, lambda: clock(browser) == caption)


def assert_clean(browser):
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    # In a blank page, the fallbacks of the viewer's embedded fonts have no address. They are listed, but not fetched.
    assert [name for name in fetched if name and not name.startswith(("data:", "blob:"))] == []


def test_the_slider_moves_and_turns_the_body_and_its_name_stays_text(browser, run, tmp_path):
    level = visit(browser, run.animate(tmp_path / "arm.html").path)
    slide_to_the_end(browser, "t = 0.620 s")
    until(browser, lambda: blue(browser)[:, 0].mean() > level[:, 0].mean() + 100)
    hanging = blue(browser)
    assert hanging[:, 1].mean() < level[:, 1].mean() - 100
    assert np.ptp(level[:, 1]) > 4 * np.ptp(level[:, 0]) and np.ptp(hanging[:, 0]) > 4 * np.ptp(hanging[:, 1])
    assert browser.find_element("css selector", "#names div").text == NAME
    assert not browser.find_elements("tag name", "img")
    assert_clean(browser)


def test_the_ticks_are_round_and_in_sight_before_the_camera_is_touched(browser, tmp_path):
    orbit = dm.integrate(dm.models.kepler(0.0), "verlet", h=0.01, t_end=6.3)
    dot = visit(browser, orbit.animate(tmp_path / "orbit.html", positions=lambda q: 17 * q + [3, 0]).path).mean(axis=0)
    script = """return [...document.querySelectorAll(".katex-html")].map(label => {
        const { x, y, width, height } = label.querySelector(".mord").getBoundingClientRect();
        return [label.textContent, x + width / 2, y];
    }).filter(([, x, y]) => x > 0 && y > 0)"""
    until(browser, lambda: {"x", "y", "20"} <= {text for text, _, _ in browser.execute_script(script)})
    ticks = [(text, x) for text, x, _ in browser.execute_script(script) if text.isdigit()]
    assert {text for text, _ in ticks} == {"0", "10", "20"}
    assert min(abs(x - dot[1]) for text, x in ticks if text == "20") < 20


def test_zoom_orbit_and_play(browser, run, tmp_path):
    near = visit(browser, run.animate(tmp_path / "arm.html").path)
    canvas = browser.find_element("tag name", "canvas")
    webdriver.ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, 400).perform()
    until(browser, lambda: np.ptp(blue(browser)[:, 1]) < 0.96 * np.ptp(near[:, 1]))
    wide = np.ptp(blue(browser)[:, 1])
    webdriver.ActionChains(browser).drag_and_drop_by_offset(canvas, 100, 0).perform()
    until(browser, lambda: np.ptp(blue(browser)[:, 1]) < 0.7 * wide)
    assert clock(browser) == "t = 0.000 s"
    browser.find_element("id", "play").click()
    until(browser, lambda: clock(browser) != "t = 0.000 s")
    assert_clean(browser)


@pytest.mark.parametrize(("radius", "centre"), [(1, 0), (1e-10, 1)])
def test_a_particle_leaves_a_trail_at_any_scale(radius, centre, browser, tmp_path):
    orbit = dm.integrate(dm.models.kepler(0.0), "verlet", h=0.01, t_end=3.14)
    shown = orbit.animate(tmp_path / "orbit.html", trail=9, positions=lambda q: centre + radius * q)
    dot = visit(browser, shown.path)
    assert np.ptp(dot, axis=0).max() < 20
    slide_to_the_end(browser, "t = 3.14")
    until(browser, lambda: np.ptp(blue(browser)[:, 1]) > 200)
    assert blue(browser)[:, 1].min() < dot[:, 1].mean() - 300
    assert_clean(browser)


def test_what_a_notebook_shows_works_too(browser, run, tmp_path):
    browser.get("about:blank")
    browser.execute_script("document.body.innerHTML = arguments[0]", run.animate(tmp_path / "arm.html")._repr_html_())
    browser.switch_to.frame(0)
    until(browser, lambda: clock(browser))
    slide_to_the_end(browser, "t = 0.620 s")
    until(browser, lambda: len(blue(browser)) > 2000)
    assert_clean(browser)


def test_a_page_past_the_limit_is_refused_and_not_written(run, tmp_path, monkeypatch):
    with pytest.raises(dm.ModelError, match=r"about 96 MB, and the limit is 50 MB.*3,000 frames.*seconds="):
        page.check(3000, 6000)
    monkeypatch.setattr(page, "LARGEST", 10**5)
    with pytest.raises(dm.ModelError, match="meshes=False or trail=0"):
        run.animate(tmp_path / "arm.html")
    assert not list(tmp_path.iterdir())


def test_without_the_extra_a_page_says_what_to_install(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "k3d", None)
    with pytest.raises(dm.ModelError, match="extra 'view'"):
        run.animate(tmp_path / "arm.html")
