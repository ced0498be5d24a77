"""The pages, in a real browser."""

import io
import shutil

import pytest
from making import make_specimens, rows, run, save, specimen
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from fsl_baselines.identifier import Identifier

MARKUP = '<img src=x onerror="document.title=1">'
NAMES = ["Morum, grande", MARKUP, "=1+1", "芋螺"]


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens a file offline, at a phone's width. It must raise no error, and ask for no other file."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}, offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda each: each.is_navigation_request() or each.url.startswith("data:") or faults.append(each))

    def open_page(file):
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return page

    yield open_page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def folder(tmp_path_factory, backbone):
    """An identifier with a wrong label, a copy and a located photo among its references, and its answers."""
    folder = tmp_path_factory.mktemp("pages")
    photos = make_specimens(folder / "photos", dict(zip(NAMES, [12, 12, 12, 2], strict=True)))
    save(specimen(0, 50), photos / MARKUP / "wrong.jpg")
    save(specimen(2, 1).reduce(2), photos / "=1+1/small.jpg")
    (exif := Image.Exif()).get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret reef"
    save(specimen(3, 9), photos / "芋螺/located.jpg", exif=exif)
    run("fit", f"data.root={photos}", *backbone, f"output_dir={folder / 'model'}")

    for number in range(56):
        save(specimen(number % 2, 100 + number), folder / "new" / f"{number}.jpg")
    save(specimen(2, 99), folder / "new/=<" / 'script>, "é".jpg')
    save(Image.effect_mandelbrot((99, 99), (-2, -1, 1, 1), 30), folder / "new/stranger.png")
    (folder / "new/broken.jpg").write_bytes(b"not a photo")
    run("predict", f"checkpoint={folder / 'model'}", f"images={folder / 'new'}", f"output_dir={folder / 'out'}", code=1)
    return folder


def test_thumbnails_travel_in_the_identifier_without_their_location(folder):
    assert b"secret reef" in (folder / "photos/芋螺/located.jpg").read_bytes()
    assert b"secret reef" not in (folder / "model/identifier.pt").read_bytes()
    pictures = [Image.open(io.BytesIO(each)) for each in Identifier.load(folder / "model").references.thumbnails]
    assert [(each.size, dict(each.getexif())) for each in pictures] == [((192, 192), {})] * 40


def test_doubtful_photos_come_first_and_each_stands_beside_its_candidates_own_references(folder, opened):
    page = opened(folder / "out/predictions.html")
    expect(page.locator("article")).to_have_count(50)
    assert page.locator("article .tag").first.inner_text() == "unknown"
    assert page.locator("article:has(.unknown) h3", has_text="stranger.png").count() == 1
    candidates = page.locator(".candidate").evaluate_all(
        "all => all.map(one => [...one.querySelectorAll('span, figure')].map(each => each.title || each.textContent))"
    )
    assert {name for name, *_ in candidates} == {*NAMES}
    assert all([each.rpartition("/")[0] for each in similar] == [name] * 2 for name, *similar in candidates)
    assert page.evaluate("[...document.images].every(each => each.naturalWidth == 192)")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#place")).to_have_text("51 to 59 of 59")


def test_corrections_outlast_a_reload_and_teach_the_identifier(folder, opened, tmp_path):
    page = opened(folder / "out/predictions.html")
    search = page.locator("#class")
    search.fill("script>")
    page.locator("article input").fill('+Conus "novus", sp.')
    chosen = {}
    for name in ("17.jpg", "18.jpg"):
        search.fill(name)
        (button := page.locator(".candidate button").nth(1)).click()
        chosen[name] = button.get_attribute("value")
    button.click()  # a second press takes it back

    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections (2)").click()
    download.value.save_as(sheet := tmp_path / "corrections.csv")
    assert all(cell[0] == "'" for cell in rows(sheet)[0].values())
    assert f"data.root={folder / 'new'}" in page.locator("#teach").inner_text()

    model = shutil.copytree(folder / "model", tmp_path / "model")
    run("fit", "resume=true", f"data.root={folder / 'new'}", f"data.labels={sheet}", f"output_dir={model}")
    before, after = (Identifier.load(each).references for each in (folder / "model", model))
    added = {*zip(after.photos, after.classes, strict=True)} - {*zip(before.photos, before.classes, strict=True)}
    assert added == {('=</script>, "é".jpg', '+Conus "novus", sp.'), ("17.jpg", chosen["17.jpg"])}


def test_the_report_shows_the_wrong_label_the_copy_and_the_smallest_class(folder, opened):
    page = opened(folder / "model/report.html")
    suspect = page.locator("#suspects .card", has_text="wrong.jpg").filter(has_text=f"Labelled {MARKUP}").first
    assert suspect.locator("h3").text_content().startswith(f"Labelled {MARKUP}, looks like Morum, grande")
    shown = [each.rpartition("/") for each in suspect.locator("figcaption .aside").all_text_contents()]
    assert ([each[0] for each in shown], shown[0][2]) == ([MARKUP, NAMES[0], NAMES[0], MARKUP], "wrong.jpg")
    assert page.locator("#copies figcaption .aside").all_text_contents() == ["=1+1/1.jpg", "=1+1/small.jpg"]
    assert page.locator("#needs td").first.text_content() == "芋螺"
    assert {MARKUP, NAMES[0]} <= {*page.locator("#pairs b").all_text_contents()}
    assert page.locator("#classes .card").count() == 4
    assert page.title() == "An identifier for 4 classes"
