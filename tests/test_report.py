import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from fakes import FakeDevice, fake_plan, replay
from helpers import CLASSES, picture, save, small_network, write_classes
from optuna.storages import InMemoryStorage

from nas import api
from nas.search.finalists import choose_finalists
from nas.search.storage.study import TrialStore

ROOT = Path(__file__).parents[1]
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
    for context in browser.contexts:
        context.close()
    assert not problems


WIDTHS = pytest.mark.parametrize("width", [1200, 375])


def ids(page, table="leaderboard"):
    return page.locator(f"#{table} tbody td:nth-child(2)").all_inner_texts()


def commands(page):
    return [shlex.split(line)[1:] for line in page.locator("#commands pre").all_inner_texts()]


def fits(page, width):
    return page.evaluate("document.documentElement.scrollWidth") <= width


@WIDTHS
def test_a_runs_report_leads_to_a_next_step_and_agrees_with_describe(nas, visit, finished_run, width):
    page = visit(finished_run.folder / "report.html", width)
    assert page.locator("h1 + #verdict p").first.inner_text() == api.judge(finished_run).summary.splitlines()[0]
    assert nas(*commands(page)[0])["id"] == finished_run.best.id
    page.locator("#leaderboard tbody tr").last.click()
    chosen = nas(*commands(page)[0])
    assert chosen["id"] == finished_run.trials[-1].id
    assert page.locator("#network .stage").count() == len(chosen["stages"]) + 3
    for size, heading in zip("SML", page.locator(".size").all_inner_texts(), strict=True):
        file = nas("describe", finished_run.folder / "family" / f"{size}.json")
        assert heading.startswith(f"{size}: {file['params']:,} parameters, {file['macs']:,} multiply")
    assert {"winner", "baseline"} <= set(page.locator("#front .legendtext").all_text_contents())
    assert "Fused4k3-24x1" in page.text_content("main") and fits(page, width)
    *words, out = shlex.split(page.inner_text("#reproduce pre"))
    assert words[:3] == ["nas", "search", "--config"] and not Path(out).exists()
    page.click("#reproduce button")
    assert page.evaluate("getSelection().toString()").strip() == page.inner_text("#reproduce pre")
    hint = page.locator(".scroll-hint").last
    assert hint.is_visible() == page.evaluate("(box => box.scrollWidth > box.clientWidth)(leaderboard.parentNode)")
    page.click("#leaderboard th:has-text('#')")
    assert ids(page) == [trial.id for trial in finished_run.record.trials]


@pytest.mark.parametrize(("width", "objective"), [(1200, {"max_params": 200_000}), (375, {"min_accuracy": 0.85})])
def test_the_sliders_rank_as_show_does_also_after_back(nas, visit, finished_run, tmp_path, width, objective):
    plan, storage = fake_plan("random", early_stopping=True, finalist_seeds=2, **objective), InMemoryStorage()
    trials, retrainings = replay(plan, FakeDevice(0.01), 40, storage), TrialStore(storage, "finalists").trials()
    plan = replace(plan, data=finished_run.record.plan.data)
    results = {
        "trials": trials,
        "retrainings": retrainings,
        "finalist_ids": choose_finalists(trials, plan),
    }
    replace(finished_run.record, plan=plan, **results).save(tmp_path)
    page, winners = visit(api.report(tmp_path), width), set()

    def check():
        w, v = (page.inner_text(f"#{name}-value") for name in "wv")
        assert [float(page.input_value(f"#{name}")) for name in "wv"] == [float(w), float(v)]
        shown = nas("show", tmp_path, "--w", w, "--v", v)
        assert [ids(page), ids(page, "finalists")] == [
            [row["id"] for row in shown[key]] for key in ("trials", "finalists")
        ]
        assert page.inner_text("#selected").startswith(shown["best"]["id"])
        winners.add(shown["best"]["id"])

    for w, v in ((-0.07, -0.05), (0, 0), (-0.5, -0.5), (0, -0.02)):
        page.locator("#w").fill(str(w))
        page.locator("#v").fill(str(v))
        check()
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector(".main-svg")
    check()
    page.reload()
    assert page.inner_text("#v-value") == "-0.02"
    page.click("#reset")
    assert page.inner_text("#w-value") == "-0.07" and page.locator("#rescored").is_hidden()
    assert len(winners) > 1


def test_an_unfinished_run_of_many_trials_fits_a_phone(visit, finished_run, tmp_path):
    plan = fake_plan("random", early_stopping=True, max_params=400_000)
    trials = replay(plan, FakeDevice(0.01), 120)
    plan = replace(plan, data=replace(finished_run.record.plan.data, source=HOSTILE))
    changes = {"trials": trials, "retrainings": [], "finished": False, "finalist_ids": [], "command": HOSTILE}
    replace(finished_run.record, plan=plan, **changes).save(tmp_path)
    page = visit(api.report(tmp_path), width=375)
    assert len(ids(page)) == len(trials) and "no verdict yet" in page.inner_text("#verdict") and fits(page, 375)
    assert page.inner_text("#made-by") == HOSTILE and page.locator("img").count() == 0


def test_a_hundred_classes_show_their_worst_pairs_by_whole_name(nas, visit, trained, tmp_path):
    classes = ["<b>x</b>", HOSTILE, *(f"a class with a rather long name, number {n}" for n in range(2, 100))]
    confusion = [(n, m, 1) for n in range(2, 50) for m in range(2, 50)] + [(98, 99, 9), (0, 1, 7)]
    replace(trained.record, classes=classes, test=replace(trained.record.test, confusion=confusion)).save(tmp_path)
    page = visit(tmp_path / nas("report", tmp_path)["path"], 375)
    assert page.locator("#pairs td").all_inner_texts()[:6] == [*classes[98:], "9 of 9", *classes[:2], "7 of 7"]
    assert classes[98] in page.inner_text("#confusion") and fits(page, 375)
    assert page.locator("#curves .annotation").all_text_contents() == ["16 px"]
    assert page.locator("img, a").count() == 0 and page.title() == f"Model “{tmp_path.name}”"
    assert "not shown: 2243, with 2243 confused as often" in page.inner_text("#left-out")


def test_a_fits_report_leads_with_the_front_and_links_to_its_models_and_back(visit, trained, tmp_path):
    fit = shutil.copytree(ROOT / "tests/samples/fit-v1-finished", tmp_path / "fit")
    (small,), record = (original := api.show(fit).record).models, trained.record
    replace(record, history=record.history[-1:]).save(fit / small.folder)
    stock = replace(small, name="stock", kind="stock", latency_ms=30, costs={"latency_ms": 30})
    small = replace(small, costs={"latency_ms": 1.5})
    replace(original, models=[small, replace(small, name="S-longer"), stock]).save(fit)
    (fit / small.folder / "report.html").unlink(missing_ok=True)
    page = visit(api.report(fit), 375)
    assert page.locator(".chart, .network").first.get_attribute("id") == "front" and fits(page, 375)
    assert {"2", "20"} <= set(page.locator("#front .xtick").all_text_contents())
    assert page.locator("#front .yerror").count() == 3 and "M and L" not in page.inner_text("main")
    assert list(filter(None, page.locator("#front .textpoint").all_text_contents())) == ["S, S-longer"]
    assert page.locator("#answered tr").nth(1).locator("td").all_inner_texts()[0] == "0.5"
    page.locator("#models a").first.click()
    page.wait_for_selector("#curves .point")
    accuracy, loss = (point.bounding_box()["y"] for point in page.locator("#curves .point").all())
    assert accuracy < loss and page.evaluate("curves.layout.yaxis.range") == [0, 1.05]  # one epoch, and not at 0%
    page.click("#fit")
    assert page.inner_text("#verdict").startswith("Recommended")


def test_wrong_pictures_are_shown_on_request(nas, visit, trained, tmp_path):
    save(picture("red", 200), write_classes(tmp_path / "new", 2, start=100) / "blue" / "misfiled.png")
    page = visit(tmp_path / nas("report", trained.folder, "--mistakes", "new", "--out", "a.html")["path"], 375)
    assert page.locator("figcaption").all_inner_texts() == ["blue/misfiled.png is blue, taken for red"]
    assert page.evaluate("document.querySelector('img').naturalWidth") == 16


def test_the_tutorial_runs_as_written_and_its_report_leads_with_the_recommendation(nas, visit, tmp_path, monkeypatch):
    """The networks are small, their trainings are short, and the downloads are left out."""
    monkeypatch.setattr("nas.scaling.lines._SIZES", [(16, 1, 28)])
    for name, epochs in (("MOST_EPOCHS", 1), ("MOST_EPOCHS_OF_FEW_PICTURES", 1), ("MOST_EPOCHS_FROM_SCRATCH", 6)):
        monkeypatch.setattr(f"nas.fitting.plan.constants.{name}", epochs)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    for program, *words in (shlex.split(line, comments=True) for block in blocks for line in block.splitlines()):
        if words[0] == "fit":
            words += ["--time", "1h", "--donor", "none", "--trials", "1"]
        if program == "nas":
            nas.text(*words)
        elif program == "python":
            printed = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True).stdout
    (prediction,) = api.predict("fit", words[-1]).predictions
    assert printed.split("\t")[:2] == [words[-1], prediction.label]
    models = nas("fit", "--config", "fit/config.yaml", "--out", "fit")["models"]
    for width in (1200, 375):
        page = visit(tmp_path / "fit/report.html", width)
        assert page.inner_text("h1 + #verdict").startswith("Recommended") and fits(page, width)
        page.locator("#models tr").last.locator("td").first.click()
        assert nas(*commands(page)[0])["accuracy"] == models[-1]["test_accuracy"]


@pytest.fixture
def small_fit(trained, tmp_path):
    """Four models, of which two lie on one point and the fastest never predicts red."""
    fit = shutil.copytree(ROOT / "tests/samples/fit-v1-finished", tmp_path / "fit")
    (small,) = (original := api.show(fit).record).models
    shutil.copytree(trained.folder, fit / small.folder, dirs_exist_ok=True)
    (fit / "config.yaml").write_text((trained.folder / "config.yaml").read_text())

    def model(name, kind, accuracy, ms, **others):
        return replace(
            small, name=name, kind=kind, accuracy=accuracy, latency_ms=ms, costs={"latency_ms": ms}, **others
        )

    models = [
        model("S", "searched", 0.6, 0.1863608, ignored=["red"]),
        model("M", "searched", 0.95, 0.5),
        model("frozen", "probe", 0.8, 2),
        model("tuned", "finetuned", 0.8, 2),
    ]
    replace(original, models=models, growth=None).save(fit)
    return fit


def names(page):
    return page.locator("#models tbody td:first-child").all_inner_texts()


def point_at(page, ms, accuracy):
    """Moves the mouse there."""
    page.locator("#front").scroll_into_view_if_needed()
    script = "([x, y]) => { const { xaxis, yaxis } = front._fullLayout, box = front.getBoundingClientRect();"
    script += "return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)] }"
    place = page.evaluate(script, [ms, accuracy])
    page.mouse.move(*place)
    page.wait_for_selector(".hovertext")
    return place


def test_a_fits_table_is_filtered_and_sorted_and_keeps_that_after_back(visit, small_fit):
    page = visit(api.report(small_fit))
    page.fill("#most-ms", "1")
    assert names(page) == ["S", "M"]
    page.click("#models th:has-text('validation')")
    page.locator("#models tbody td", has_text="60.0%").click()
    assert names(page) == ["M", "S"] and page.inner_text("#ignored").startswith("S never predicts red")
    page.locator("#models a").last.click()
    page.wait_for_selector("#curves")
    page.go_back()
    page.wait_for_selector("#front .main-svg")
    assert (names(page), page.inner_text("#selected"), page.input_value("#most-ms")) == (["M", "S"], "S", "1")
    page.fill("#most-ms", "0.01")
    assert page.locator("#none-shown").is_visible()


def test_a_point_names_every_model_that_lies_on_it_and_a_click_chooses_them_in_turn(visit, small_fit):
    page, chosen = visit(api.report(small_fit)), []
    place = point_at(page, 2, 0.8)
    assert page.locator(".hovertext tspan").all_text_contents() == ["frozen: 80.0%, 2 ms", "tuned: 80.0%, 2 ms"]
    for _ in range(2):
        page.mouse.click(*point_at(page, 2, 0.8))
        chosen.append(page.inner_text("#selected"))
        page.mouse.move(place[0] - 100, place[1])
        page.wait_for_timeout(400)  # or the next would count as a double click
    assert sorted(chosen) == ["frozen", "tuned"]
    point_at(page, 0.1863608, 0.6)
    assert page.text_content(".hovertext") == "S: 60.0%, 0.186 ms"


def test_on_a_phone_a_row_shows_its_name_with_its_figures(visit, small_fit, finished_run):
    for report, table in ((api.report(small_fit), "models"), (finished_run.folder / "report.html", "leaderboard")):
        page = visit(report, 390)
        boxes = [cell.bounding_box() for cell in page.locator(f"#{table} tbody tr").first.locator("td").all()]
        assert fits(page, 390) and all(0 <= box["x"] <= box["x"] + box["width"] <= 390 for box in boxes)


def test_a_finished_search_of_probes_says_so_in_tidy_numbers_and_fits_a_phone(visit, tmp_path):
    page = visit(api.report(shutil.copytree(ROOT / "tests/samples/fit-v2-finished/search", tmp_path / "run")), 390)
    text = page.inner_text("main")
    assert "It has finished" in text and "no verdict yet" not in text and " 0 steps" not in text and fits(page, 390)
    assert [page.inner_text(f"#{name}-value") for name in "wv"] == ["-0.007", "-0.005"]


def test_a_balanced_models_page_names_its_metric_its_latency_and_the_class_that_it_ignores(visit, trained, tmp_path):
    record, figures = trained.record, {"accuracy": 0.699, "balanced_accuracy": 0.699, "ignored": ["red"]}
    test = replace(record.test, **figures, metrics=record.test.metrics | {"accuracy": 0.667})
    replace(record, recipe=replace(record.recipe, balanced=True), test=test).save(tmp_path)
    page = visit(api.report(tmp_path))
    text = page.inner_text("#verdict")
    assert "balanced accuracy is 69.9%" in text and "66.7% are right" in text and "never predicts red" in text
    assert re.search(r"is \d+\.\d\d ±\d+%, on .*ONNX Runtime", page.inner_text("#latency"))


@pytest.mark.parametrize(("task", "metric"), [("regression", "score"), ("multilabel", "mean average precision")])
def test_the_pages_of_other_tasks_and_their_commands_work_from_any_folder(
    nas, visit, tmp_path, monkeypatch, task, metric
):
    rows = ["file,a,b"]
    for number in range(40):
        save(picture(CLASSES[number % 3], number), tmp_path / f"photos/{number}.png")
        rows.append(
            f"{number}.png,{number % 3},{number / 7}"
            if task == "regression"
            else f"{number}.png,{number % 2},{int(number % 3 > 0)}"
        )
    Path("photos/labels.csv").write_text("\n".join(rows))
    options = {"labels": "photos/labels.csv", "label_column": "a,b", "task": task}
    model = api.train(small_network(), "photos", epochs=1, out="model", **options)
    page = visit(model.folder / "report.html", 390)
    assert f"Its {metric} is" in page.inner_text("#verdict") and fits(page, 390)
    monkeypatch.chdir(tmp_path / "photos")
    assert nas(*commands(page)[0])["accuracy"] == pytest.approx(model.record.test_accuracy, abs=1e-3)


def test_an_unfinished_fit_has_a_page_that_says_so(visit, tmp_path):
    page = visit(api.report(shutil.copytree(ROOT / "tests/samples/fit-v2-interrupted", tmp_path / "fit")), 390)
    assert "It has not finished" in page.inner_text("main") and names(page) and fits(page, 390)
