"""The report, in a real browser."""

import shutil
from dataclasses import replace

import pytest

import microkiln
from microkiln.compiler.backends.portable import PortableC
from microkiln.workflows.suites.running import run_suite
from tests.support.environment import CASES, EXAMPLE

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

HOSTILE = '</title></svg>"><img src=x onerror=alert(1)>&amp; {{ 1 }}'


class Picky(PortableC):
    name = "picky"

    def patterns(self):
        refusing = microkiln.Pattern("dense", microkiln.is_op("FULLY_CONNECTED"), check=lambda _: "it is <too> dense")
        return [refusing, microkiln.Pattern("add", microkiln.is_op("ADD"))]


microkiln.register_backend(Picky())


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser):
    """Opens a page, which must fetch nothing and log nothing."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_(path):
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        return page

    yield open_
    page.close()


def contrast(page, selector):
    def luminance(colour):
        shares = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
        return sum(w * ((c + 0.055) / 1.055) ** 2.4 for w, c in zip((0.2126, 0.7152, 0.0722), shares, strict=True))

    ink = page.locator(selector).first.evaluate("each => getComputedStyle(each).color")
    paper = page.locator(".card").first.evaluate("each => getComputedStyle(each).backgroundColor")
    return (luminance(ink) + 0.05) / (luminance(paper) + 0.05)


def test_a_run_shows_its_layers_fallbacks_and_arena_in_light_and_dark(show, tmp_path):
    graph = microkiln.load(CASES / "dense_keep_dims.tflite")
    last = graph.nodes[-1]
    renamed = replace(last, outputs=(replace(last.output, name=HOSTILE),))
    outputs = (microkiln.Port("y", renamed.output),)
    graph = replace(graph, name=HOSTILE, nodes=(*graph.nodes[:-1], renamed), outputs=outputs)
    result = microkiln.run(graph, "mps2-an386", samples=1, target="picky", report=tmp_path / "run.html")
    page = show(tmp_path / "run.html")
    assert (page.inner_text("h1"), page.title(), page.locator("img").count()) == (
        HOSTILE,
        f"{HOSTILE} on mps2-an386",
        0,
    )
    assert any(HOSTILE in title for title in page.locator(".arena rect title").all_text_contents())
    assert f"{result.cycles['total']:,}" in page.inner_text(".tiles")
    assert page.inner_text(".reason") == "Not picky: it is <too> dense"
    bars = page.locator(".bar").all()
    widths = [bar.bounding_box()["width"] for bar in bars]
    assert widths[0] / widths[1] == pytest.approx(result.layers[0]["cycles"] / result.layers[1]["cycles"], rel=0.02)
    assert len({bar.evaluate("each => getComputedStyle(each).backgroundColor") for bar in bars}) == 2
    for selector in ("h1", ".faint", ".reason", ".badge"):
        page.emulate_media(color_scheme="light")
        assert contrast(page, selector) < 1 / 4.5
        page.emulate_media(color_scheme="dark")
        assert contrast(page, selector) > 4.5
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_an_estimate_shows_the_npus_timeline_and_the_trade_off(show, tmp_path):
    (estimate,) = microkiln.estimate(EXAMPLE, report=tmp_path / "estimate.html").estimates
    page = show(tmp_path / "estimate.html")
    assert page.locator(".graph tr.teal").count() == len(estimate.layers)
    assert page.locator(".timeline rect.violet").count() > 0 < page.locator(".timeline rect.teal").count()
    assert page.locator(".tradeoff circle").count() > 1
    assert f"{estimate.sram_bytes:,}\t{estimate.cycles:,}" in page.inner_text(".tradeoff tr.current")
    chart = page.locator(".arena svg").bounding_box()
    tops = page.locator(".arena rect").evaluate_all("all => all.map(each => each.getBoundingClientRect().top)")
    assert min(tops) == pytest.approx(chart["y"], abs=chart["height"] / 20)


def test_a_suite_opens_its_failures(show, tmp_path):
    case = f"[[case]]\nmodel = '{CASES / 'dense_no_bias.tflite'}'\nboards = ['host']\n"
    (tmp_path / "s.toml").write_text(f"{case}{case}name = '{HOSTILE}'\noptions.require_target = '<img>'\n")
    run_suite(tmp_path / "s.toml", report=tmp_path / "suite.html", jobs=1)
    page = show(tmp_path / "suite.html")
    assert "<img> is required" in page.inner_text("details[open] pre")
    assert (page.locator("img").count(), page.locator(".graph").is_visible()) == (0, False)
    page.click(".cases a >> nth=0")
    assert page.locator(".graph").is_visible()
