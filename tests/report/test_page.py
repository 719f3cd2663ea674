import dataclasses
import html
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser):
    """Opens a page, which must log no error and fetch nothing."""
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def opened(text):
        Path("page.html").write_text(text, encoding="utf-8")
        page.goto(Path("page.html").resolve().as_uri())
        return page

    yield opened
    page.close()
    assert not complaints


def test_it_opens_cleanly_and_fits_a_phone(result, show):
    page = show(result.report())
    assert result.shipping_verdict.text in " ".join(page.locator(".itr-verdict").all_inner_texts())
    assert all(page.locator("figure figcaption span").all_text_contents())
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_prints_whole_and_no_ticks_overlap(campaign, show):
    page = show(campaign.report())
    overlapping = """[...document.querySelectorAll('.itr-x')].filter(axis => {
        const boxes = [...axis.children].map(each => each.getBoundingClientRect()).filter(box => box.width);
        return boxes.some((box, at) => at && box.left < boxes[at - 1].right);
    }).length"""
    for width in (360, 1100):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(overlapping) == 0
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(
        "[...document.querySelectorAll('details > *')].every(each => each.checkVisibility())"
    )
    assert (
        page.evaluate(
            "Math.max(...[...document.querySelectorAll('td')].map(td => td.getBoundingClientRect().right))"
        )
        <= 700
    )


def test_users_text_stays_text(awkward, show):
    page = show(awkward.report())
    assert page.title() == "</title><img src=x>"
    assert page.locator("script, img, u, [onload]").count() == 0
    text = page.locator("body").inner_text()
    for name in ("<script>alert(1)</script> $x^$", "年齢 {{7*7}}", "_<u>$a_$ [red]", "<b>y</b>"):
        assert name in text


def test_dots_stand_where_the_axis_says(campaign, show):
    figure = show(campaign.report()).locator("figure", has_text="(GATES)").first

    def heights(selector):
        boxes = [each.bounding_box() for each in figure.locator(selector).all()]
        return [box["y"] + box["height"] / 2 for box in boxes]

    ticks = list(map(float, figure.locator(".itr-y span span").all_text_contents()))
    read_off = np.polyval(np.polyfit(heights(".itr-y span span"), ticks, 1), heights("circle"))
    gates = campaign.table().query("metric == 'gates' and policy == @campaign.verdict.policy").estimate
    assert read_off == pytest.approx(gates.to_numpy(), abs=np.ptp(ticks) / 100)


def test_the_notebook_view_leaves_the_notebook_alone(campaign, show):
    host = "<h1>a</h1><p>b</p><table><tr><td>c</td></tr></table><pre>d</pre><svg><path/></svg>"
    styles = """[document.body, ...document.querySelectorAll('#host *')].map(each => {
        const keys = ['font', 'color', 'margin', 'padding', 'border', 'background', 'fill', 'boxSizing'];
        return keys.map(key => getComputedStyle(each)[key]);
    })"""
    before = show(f"<div id=host>{host}</div>").evaluate(styles)
    assert show(f"<div id=host>{host}</div>{campaign._repr_html_()}").evaluate(styles) == before


def test_it_has_every_part(campaign):
    page = html.unescape(campaign.report())
    parts = (
        "Gain at budget 20%",
        "Value by budget",
        "GATES",
        "Who gets what",
        "What drives",
        "Overlap",
        "Balance",
    )
    assert all(part in page for part in parts)
    assert str(campaign.policy("policy_tree")).partition("\n")[2] in page
    assert campaign.gate.text in page


def test_it_shows_each_stage(regime):
    page = html.unescape(regime.report())
    for stage in ("stage 0 (class_1)", "stage 1 (class_2)"):
        for part in ("Who gets what", "What drives 'dr'", "Overlap", "Balance"):
            assert f"{part}, {stage}" in page


def test_a_withheld_verdict_leads_to_its_evidence(withheld):
    page = withheld.report()
    assert page.index("The recommendation is withheld") < page.index("Balance") < page.index("side by side")


def test_a_loaded_result_gives_the_same_page_and_text(result):
    result.save("saved")
    loaded = itr.load_result("saved")
    assert loaded.rows is None
    assert (loaded.report(), str(loaded)) == (result.report(), str(result))


def test_it_is_written_whole_or_refused(awkward):
    assert awkward.report("new/report.html") == Path("new/report.html").read_text(encoding="utf-8")
    assert [file.name for file in Path("new").iterdir()] == ["report.html"]
    with pytest.raises(itr.ItrError, match="new"):
        awkward.report("new")


def test_threads_render_the_same_page(campaign, regime):
    results = [campaign, regime] * 2
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(itr.Result.report, results)) == [each.report() for each in results]


def test_it_never_imports_matplotlib(campaign):
    campaign.save("saved")
    code = "import sys, itrplatform as itr; itr.load_result('saved').report()"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('matplotlib' in sys.modules)"], check=True)


def test_many_arms_policies_budgets_and_features_stay_small():
    random, long = np.random.default_rng(0), "<&>" * 100
    features = [f"x{number}{long}" for number in range(60)]
    frame = pd.DataFrame(random.normal(size=(1200, 60)), columns=features)
    frame = frame.assign(arm=[f"{row % 12}{long}" for row in range(1200)], y=random.normal(size=1200))
    study = itr.Study(
        frame, treatment="arm", control=f"0{long}", outcome="y", features=features, design="randomized"
    )
    rules = {f"{number}{long}": random.choice(frame.arm, 1200) for number in range(14)}
    budgets = [number / 10 for number in range(1, 8)]
    result = itr.evaluate(
        study, rules=rules, budgets=budgets, folds=2, outcome_model="linear", tracking=False
    )
    result = dataclasses.replace(result, notes=[long * 10] * 1000)
    page = result.report()
    assert len(page.encode()) < 2_000_000
    assert "2 of the 14 policies, 1 of the 7 budgets, 4 of the 12 arms" in page
    assert max(map(len, str(result).splitlines())) <= 100


LABEL_PREFIXES = [
    "customer_lifetime_engagement_score_trailing_twelve_months_",
    "過去十二か月間の顧客エンゲージメント総合指標スコア",
    "مؤشر تفاعل العميل خلال الأشهر الاثني عشر الماضية ",
]
LIST_CLIPPED_TEXT = """[...document.querySelectorAll('.itr-category, .itr-annotation')].filter(label => {
    const range = document.createRange();
    range.selectNodeContents(label);
    const text = range.getBoundingClientRect();
    const figure = label.closest('figure').getBoundingClientRect();
    const isCut = label.scrollWidth > label.clientWidth + 1 || label.scrollHeight > label.clientHeight + 1;
    return isCut || text.left < figure.left - 1 || text.right > figure.right + 1;
}).map(label => label.textContent)"""


@pytest.fixture(scope="module", params=LABEL_PREFIXES, ids=["long", "japanese", "arabic"])
def long_labels(request):
    """A result whose features and arms differ only in their last characters."""
    rng = np.random.default_rng(0)
    features = [f"{request.param}{index}" for index in range(6)]
    arms = [f"{request.param}{letter}" for letter in "ABC"]
    frame = pd.DataFrame(rng.uniform(0, 100, (2000, 6)), columns=features).assign(arm=rng.choice(arms, 2000))
    effect = (frame[features[0]] > 33).astype(int) + (frame[features[1]] > 48) - 0.8
    frame["y"] = (frame.arm == arms[1]) * effect * 2 + rng.normal(size=2000)
    study = itr.Study(
        frame, treatment="arm", control=arms[0], outcome="y", features=features, design="randomized"
    )
    options = {"outcome_model": "linear", "tracking": False, "n_jobs": 1, "folds": 2, "repeats": 1}
    return itr.run(
        study, ["policy_tree", {"name": "dr", "model": "linear"}], segments=features[:1], **options
    )


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 700)])
def test_long_labels_are_complete_and_distinct(long_labels, show, media, width):
    page = show(long_labels.report())
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    charts = page.locator(".itr-categories").all()
    assert len(charts) >= 4
    for chart in charts:
        labels = chart.locator(".itr-category").all_inner_texts()
        assert len(set(labels)) == len(labels)
        assert not any("…" in label or "..." in label for label in labels)
    assert page.evaluate(LIST_CLIPPED_TEXT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_right_to_left_name_does_not_reorder_its_condition(long_labels, show):
    """In each condition of a tree's leaf, the number is drawn to the right of the operator before it."""
    page = show(long_labels.report())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    is_ordered = page.evaluate("""[...document.querySelectorAll('.itr-category, pre')].flatMap(element => {
        const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        const checks = [];
        for (let node = walker.nextNode(); node; node = walker.nextNode()) {
            for (const match of node.data.matchAll(/(<|>=) \\d/g)) {
                const [operator, number] = [match.index, match.index + match[0].length - 1].map(offset => {
                    const range = document.createRange();
                    range.setStart(node, offset);
                    range.setEnd(node, offset + 1);
                    return range.getBoundingClientRect();
                });
                checks.push(operator.left < number.left || operator.top < number.top);
            }
        }
        return checks;
    })""")
    assert len(is_ordered) >= 4
    assert all(is_ordered)
