import shutil
from dataclasses import replace

import pytest
from fakes import FakeDevice, fake_plan, replay

from nas import api
from nas.runs.model_record import save_model_record
from nas.runs.search_record import save_record

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="https://example.invalid">'


@pytest.fixture(scope="module")
def browser(needs):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    needs(chromium, "Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page offline, and fails the test on any script error or request."""
    problems = []

    def open_page(path, width=1200):
        page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto(path.resolve().as_uri())
        page.wait_for_selector(".main-svg")
        return page

    yield open_page
    assert not problems


def ids(page):
    return page.locator("#leaderboard tbody td:nth-child(2)").all_inner_texts()


def test_a_runs_report_leads_with_the_verdict_and_re_ranks_as_show_does(visit, finished_run):
    page = visit(finished_run.folder / "report.html")
    assert page.locator("h1 + #verdict p").first.inner_text() == api.judge(finished_run).summary.splitlines()[0]
    assert ids(page) == [entry.id for entry in finished_run.trials]
    for name, value in (("w", 0), ("v", -0.5)):
        page.locator(f"#{name}").fill(str(value))
    assert ids(page) == [entry.id for entry in api.show(finished_run.folder, w=0, v=-0.5).trials]
    page.click("#leaderboard th:has-text('#')")
    assert ids(page) == [trial.id for trial in finished_run.record.trials]
    assert page.locator(".network").count() == 3


def test_an_unfinished_run_of_many_trials_fits_a_phone(visit, finished_run, tmp_path):
    plan = fake_plan("random", early_stopping=True, max_params=400_000)
    trials = replay(plan, FakeDevice(0.01), 120)
    plan = replace(plan, data=replace(finished_run.record.plan.data, source=HOSTILE))
    save_record(
        replace(finished_run.record, plan=plan, trials=trials, finished=False, finalist_ids=[], command=HOSTILE),
        tmp_path,
    )
    page = visit(api.report(tmp_path), width=375)
    assert len(ids(page)) == len(trials) and "no verdict yet" in page.inner_text("#verdict")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.inner_text("pre") == HOSTILE and page.locator("img").count() == 0


def test_a_models_report_keeps_class_names_as_text(nas, visit, trained, tmp_path):
    save_model_record(replace(trained.record, classes=["<b>x</b>", HOSTILE, "red"]), tmp_path)
    page = visit(tmp_path / nas("report", tmp_path)["path"])
    assert "<b>x</b>" in page.locator("#confusion .ytick").all_text_contents()
    assert page.locator("#curves .annotation").all_text_contents() == ["16 px"]
    assert page.locator("img, a").count() == 0 and page.title().startswith("Model")
