"""The console's views in a real browser, in a mobile viewport."""

import base64
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from pydicom.data import get_testdata_file
from support.browser import expect_on_screen, expect_visible_text, is_painted, press_with_keyboard
from support.fake_servers import FakeKubeflowApi, run_fake_server

import diptych
from diptych.monitoring import outliers
from diptych.registry.actor import act_as
from diptych.registry.resolution import resolve_version

USER_TOKEN = "user-token-for-tests"
SHARED_TOKEN = "shared-token-for-tests"
PERSONAL_TOKEN = "personal-token-for-tests"
QUERY = "Two large cysts."
VIEWPORT_WIDTH = 390
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
AXE_CORE_SCRIPT = os.environ.get("AXE_CORE_SCRIPT")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def feedback_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("feedback")


@pytest.fixture(scope="module")
def server(exams, start_server, feedback_directory):
    with start_server(
        "exams",
        token=USER_TOKEN,
        operator_token=SHARED_TOKEN,
        operator_tokens={"reviewer": PERSONAL_TOKEN},
        datasets={"current": str(exams.data)},
        config_file=str(exams.config_file),
        feedback_directory=str(feedback_directory),
    ) as client:
        yield client


@pytest.fixture
def page(browser):
    """Teardown asserts no script error, no request to another host and no horizontal overflow."""
    page = browser.new_page(viewport={"width": VIEWPORT_WIDTH, "height": 740})
    errors = []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda line: errors.append(line.text) if "Content Security Policy" in line.text else None)
    page.on(
        "request",
        lambda request: None if request.url.startswith(("http://127.0.0.1:", "data:")) else errors.append(request.url),
    )
    yield page
    page_width = page.locator("html").evaluate("root => root.scrollWidth")
    page.close()
    assert not errors
    assert page_width <= VIEWPORT_WIDTH


@pytest.fixture
def open_view(page, server):
    """A function that makes `champion` the served version, and opens a view with `USER_TOKEN`."""

    def open_page(view, champion=1):
        set_champion(server, champion)
        page.add_init_script(f"if (self === top) sessionStorage.token ??= '{USER_TOKEN}'")
        page.goto(f"{server.base_url}/#{view}")
        expect(page.locator("#serving")).to_have_text(f"exams · version {champion}")

    return open_page


def set_champion(server, version):
    if server.watcher.version != version:
        diptych.promote("exams", version, override=True, reason="For a test")
        server.watcher.refresh()


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_version_card(page, version):
    return page.locator("#versions > li", has=page.get_by_role("heading", name=f"Version {version}", exact=True))


def enter_token(page, token):
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")


def confirm_action(page, verb, reason):
    page.get_by_label("Reason").fill(reason)
    press_with_keyboard(get_button(page.locator("#action"), verb))


def submit_search(page):
    """Click Search, and return the ids of the hits."""
    get_button(page, "Search").click()
    expect_on_screen(page.locator("#summary"), "from")
    return page.locator("#results h3").all_inner_texts()


def search_text(page, text=QUERY):
    page.get_by_label("Report or caption").fill(text)
    return submit_search(page)


def get_hit_ids(result):
    return [hit["id"] for hit in result["results"]]


def test_sign_in_and_text_search_with_markup_escaped(server, page, exams):
    set_champion(server, 3)
    page.goto(str(server.base_url))
    enter_token(page, "mistyped")
    expect_on_screen(page.locator("#token-status"), "Wrong token")
    enter_token(page, f"{USER_TOKEN} ")
    expect(page.locator("#serving")).to_have_text("exams · version 3")
    assert search_text(page) == get_hit_ids(diptych.load("exams/3").search(QUERY))
    expect(page.locator("#results img").first).to_have_js_property("naturalWidth", 64)
    expect_visible_text(page.locator("#results details").first, "%", "Each bar is the probability")

    page.get_by_text("Filters", exact=True).click()
    page.locator("select[name=label]").select_option(exams.markup)
    page.locator("[data-filter=site]").select_option(exams.markup)
    assert submit_search(page) == [exams.markup]
    expect(page.locator("#results .passage")).to_have_text(exams.markup)
    expect(page.locator("#results img").first).to_have_js_property("naturalWidth", 64)
    assert page.title() == "Diptych"
    get_button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="This server needs its token")).to_be_visible()


def test_filters_paging_and_stale_results(open_view, page, server):
    open_view("search")
    retriever = server.watcher.retriever
    search_text(page)
    page.get_by_text("Filters", exact=True).click()
    page.locator("[data-filter=site]").select_option("B")
    page.get_by_label("depth from").fill("3")
    expect_visible_text(page.locator("#stale-results"), "the query or a filter has changed")
    page.get_by_role("spinbutton", name="Results").fill("200")
    page.get_by_text("2 active").click()
    get_button(page, "Search").click()
    expect_on_screen(page.locator("#search-status"), re.compile("Results: .*100"))
    expect(page.get_by_role("spinbutton", name="Results")).to_be_focused()

    page.get_by_role("spinbutton", name="Results").fill("2")
    expected_ids = get_hit_ids(retriever.search(QUERY, k=4, where={"site": "B", "depth": {"gte": 3}}))
    assert submit_search(page) == expected_ids[:2]
    expect_visible_text(page.locator("#summary"), "Filters: site B; depth from 3")
    expect(page.locator("#stale-results")).to_be_hidden()
    press_with_keyboard(get_button(page, "More results"))
    expect(page.locator("#results h3")).to_have_text(expected_ids)
    set_champion(server, 2)
    expect_on_screen(page.locator("#stale-results"), "version 1 is no longer served")


def test_a_hit_is_enlarged_judged_and_used_as_a_query_by_keyboard(open_view, page, server, feedback_directory):
    open_view("search")
    hit_id = search_text(page)[0]
    card = page.locator("#results > li").first
    thumbnail = get_button(card, f"Open image 1 of {hit_id}")
    press_with_keyboard(thumbnail)
    expect(page.locator("#lightbox img")).to_be_in_viewport(ratio=0.99)
    assert is_painted(page.locator("#lightbox img"))
    page.keyboard.press("Escape")
    expect(thumbnail).to_be_focused()

    press_with_keyboard(get_button(card, "Not relevant"))
    expect_on_screen(card.get_by_role("status"), "Saved")
    stored_feedback = "".join(path.read_text() for path in feedback_directory.rglob("*.json*"))
    assert hit_id in stored_feedback
    assert QUERY in stored_feedback

    get_button(card, "Similar cases").press("Enter")
    expect(page.locator("#results h3")).to_have_text(get_hit_ids(server.watcher.retriever.search(id=hit_id)))
    expect(page.get_by_label("Cases similar to")).to_have_value(hit_id)


def test_an_outlier_query_is_flagged_and_a_slow_one_can_be_canceled(open_view, page, monkeypatch):
    open_view("search")
    # Scores are in [0, 1], so the threshold decides the flag whatever the tiny encoders' random features are.
    monkeypatch.setattr(outliers, "FLAG_THRESHOLD", 0)
    search_text(page)
    expect_on_screen(page.locator("#notice"), "unlike the model's training data")
    monkeypatch.setattr(outliers, "FLAG_THRESHOLD", 1.1)
    submit_search(page)
    expect(page.locator("#notice")).to_be_hidden()
    page.route("**/search", lambda route: None)
    get_button(page, "Search").click()
    expect_on_screen(page.locator("#search-status"), "Searching")
    press_with_keyboard(get_button(page, "Cancel"))
    expect_on_screen(page.locator("#search-status"), "Canceled")
    expect(get_button(page, "Search")).to_be_focused()


def test_dropped_files_form_one_query_and_a_text_file_is_rejected(open_view, page, server, exams):
    drop_script = """(body, files) => {
        const dataTransfer = new DataTransfer();
        for (const [name, content] of files) {
            dataTransfer.items.add(new File([Uint8Array.from(atob(content), (byte) => byte.charCodeAt())], name));
        }
        body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""

    def drop_files(*paths):
        files = [[path.name, base64.b64encode(path.read_bytes()).decode()] for path in paths]
        page.locator("body").evaluate(drop_script, files)

    dicom_path = Path(get_testdata_file("examples_rgb_color.dcm", download=False))
    open_view("search")
    drop_files(dicom_path)
    expect(page.locator("#uploads img")).to_have_js_property("naturalWidth", 320)
    assert submit_search(page) == get_hit_ids(server.watcher.retriever.search(images=dicom_path))
    drop_files(*(exams.data / row["images"][0] for row in exams.rows[:7]), exams.config_file)
    expect_on_screen(page.locator("#upload-status"), "config.yaml: Image 1 is not a JPEG")
    expect_visible_text(page.locator("#upload-summary"), "These 8 images form one query")
    expect_visible_text(page.locator("#stale-results"), "out of date")
    submit_search(page)
    expect(page.locator("#results h3").first).to_be_in_viewport()
    get_button(page, "Clear").click()
    expect(page.locator("#uploads li")).to_have_count(0)

    page.get_by_role("link", name="API").click()
    expect_visible_text(page.locator("body"), "POST /search/batch")
    page.go_back()
    expect(page.get_by_label("By images")).to_be_checked()
    expect(page.locator("#drop")).to_be_visible()
    expect(page.get_by_label("Report or caption")).to_be_hidden()


def test_a_search_explains_that_the_dataset_has_moved(open_view, page, moved_dataset):
    open_view("search")
    assert len(search_text(page)) == 10
    expect_on_screen(page.locator("#notice"), "the dataset has moved")


def test_steps_and_reordered_photos_are_searched_and_explained(exams, start_server, page, models, procedure_data):
    row = models.recipe_rows[0]
    photos = [procedure_data / path for path in row["images"][:3]]
    with start_server("recipes/1") as client:
        retriever = client.watcher.retriever
        page.goto(str(client.base_url))
        steps_field = page.get_by_label("Steps, one to a line")
        steps_field.fill("Stir.\n" * 501)
        get_button(page, "Search").click()
        expect_on_screen(page.locator("#search-status"), re.compile("501 steps.* the limit is 500"))
        page.get_by_label("Title").fill(row["title"])
        steps_field.fill(("\n" * 260).join(row["steps"]))
        assert submit_search(page) == get_hit_ids(retriever.search(row["steps"], row["title"]))
        card = page.locator("#results > li").first
        ingredient = row["image_ingredients"][0][0]
        expect_visible_text(
            card, re.compile(rf"Your step 1:\W+{ingredient}"), "Photo 1, aligned with your step", "both named"
        )
        card.get_by_role("button", name="Open image 3").click()
        expect_on_screen(page.locator("#lightbox h2"), "image 3 of")
        expect(page.locator("#lightbox img")).to_be_in_viewport(ratio=0.99)
        page.keyboard.press("ArrowLeft")
        expect_on_screen(page.locator("#lightbox h2"), "image 2 of")
        page.keyboard.press("Escape")

        page.get_by_label("By images").check()
        page.locator("#drop input").set_input_files([*photos, photos[0]])
        tiles = page.locator("#uploads li")
        expect(tiles).to_have_count(4)
        page.get_by_label("Remove").last.press("Enter")
        expect(page.get_by_label(f"Remove {photos[2].name}")).to_be_focused()
        tiles.nth(1).drag_to(tiles.nth(0))
        move_button = page.get_by_label(f"Move {photos[2].name} earlier")
        move_button.press("Enter")
        expect(move_button).to_be_focused()
        reordered = [photos[position].read_bytes() for position in (1, 2, 0)]
        with page.expect_request("**/search") as request_info:
            assert submit_search(page) == get_hit_ids(retriever.search(images=reordered))
        assert list(map(base64.b64decode, request_info.value.post_data_json["images"])) == reordered
        expect_visible_text(card, "Your photo 1, aligned with its step")


def test_the_models_view_shows_results_and_follows_the_log(open_view, page, server, exams):
    page.route("**/api/versions?limit=30", lambda route: route.continue_(url=route.request.url.replace("=30", "=2")))
    open_view("models")
    press_with_keyboard(page.get_by_role("button", name="Show older versions (1)"))
    expect(page.locator("#versions h3")).to_have_text([f"Version {version}" for version in (4, 3, 2, 1)])
    card = get_version_card(page, 1)
    score = f"{exams.run_summary['metrics']['map']:.3f}"
    expect_visible_text(
        card, "champion", "served here", score, "Inconclusive at the gate", f"First release {exams.markup}"
    )
    expect_visible_text(get_version_card(page, 4), "retired")
    expect(get_button(get_version_card(page, 4), "Promote…")).to_have_count(0)
    press_with_keyboard(card.locator("summary", has_text="MLflow"))
    expect(card.get_by_role("link")).to_have_attribute("href", "http://127.0.0.1:5000/#/models/exams/versions/1")

    set_champion(server, 2)
    expect_visible_text(get_version_card(page, 2), "served here")
    expect_visible_text(page.locator("#history li").first, "Promoted version 2, replacing version 1")
    expect_visible_text(card, "former champion", "Run diptych ui")
    expect(card.locator("summary", has_text="MLflow")).to_be_focused()


def test_each_document_is_rendered_and_names_its_version(open_view, page, exams):
    open_view("models")
    for title, expected_text in (
        ("Evaluation report", "Image to text"),
        ("Audit report", exams.run_summary["run_id"]),
        ("Validation report", "Data validation"),
    ):
        get_button(get_version_card(page, 1), title).click()
        body = page.frame_locator("#viewer iframe").locator("body")
        expect_visible_text(body, expected_text, re.compile("exams(/|, version )1"))
        assert is_painted(page.locator("#viewer iframe"))
        assert body.evaluate("body => body.scrollWidth <= body.clientWidth"), title
        get_button(page, "Close").click()


def test_an_operator_approves_promotes_and_rolls_back_by_keyboard(open_view, page, exams):
    open_view("models")
    diptych.policy("exams", approvals=1)
    try:
        card = get_version_card(page, 2)
        expect_visible_text(card, "Approvals: 0 of 1")
        press_with_keyboard(get_button(card, "Approve…"))
        enter_token(page, SHARED_TOKEN)
        expect_on_screen(page.locator("#token-status"), "personal token")
        enter_token(page, PERSONAL_TOKEN)
        confirm_action(page, "Approve", "")
        expect_on_screen(page.locator("#action-status"), "Reason:")
        confirm_action(page, "Approve", exams.markup)
        expect_visible_text(card, "Approvals: 1 of 1 (reviewer)")

        press_with_keyboard(get_button(card, "Promote…"))
        confirm_action(page, "Promote", "Urgent")
        expect_visible_text(
            page.locator("#action-status"), re.compile("version 4, which is retired.* override the gate")
        )
        press_with_keyboard(page.get_by_label("Override the gate"), "Space")
        confirm_action(page, "Promote", "Urgent")
        expect_on_screen(page.locator("#models-status"), "Promoted version 2 by override")
        expect_visible_text(card, "served here", "by reviewer: Urgent")

        press_with_keyboard(get_button(page, "Roll back…"))
        confirm_action(page, "Roll back", "Worse results")
        expect_on_screen(page.locator("#models-status"), "Rolled back to version 1")
        expect_visible_text(get_version_card(page, 1), "served here")
        expect_visible_text(page.locator("#history"), "Rolled back from version 2 to version 1", exams.markup)
    finally:
        diptych.policy("exams", approvals=0)
        with act_as("reviewer"):
            diptych.policy("exams", approvals=0)
    entries = [entry for entry in diptych.history("exams")["entries"] if entry["event"] in ("approve", "move")]
    expected = [("reviewer", reason) for reason in (exams.markup, "Urgent", "Worse results")]
    assert [(entry["by"], entry["reason"]) for entry in entries[-3:]] == expected


def test_two_versions_are_compared(open_view, page):
    open_view("models")
    get_version_card(page, 2).get_by_role("link", name="Compare with the champion").press("Enter")
    evaluations = [resolve_version(f"exams/{version}").evaluation for version in (1, 2)]
    expected_cells = [
        "{:.3f}{:.3f}–{:.3f}".format(evaluation["metrics"]["map"], *evaluation["intervals"]["map"])
        for evaluation in evaluations
    ]
    change = evaluations[1]["metrics"]["map"] - evaluations[0]["metrics"]["map"]
    expect(page.get_by_role("row", name="mAP ").get_by_role("cell")).to_have_text([*expected_cells, f"{change:+.3f}"])
    site_scores = [f"{evaluation['slices']['site']['B']['metrics']['map']:.3f}" for evaluation in evaluations]
    expect_visible_text(page.get_by_role("row", name="site: B"), *site_scores)
    expect(page.get_by_role("row", name="train.epochs").get_by_role("cell")).to_have_text(["6", "1"])

    page.get_by_label("Candidate").select_option("3")
    expect_visible_text(page.locator("#compare-changes"), "Index: 1 record added, 220 records removed")
    page.locator("#compare-query textarea").fill(QUERY)
    press_with_keyboard(get_button(page, "Search both"))
    for column, version in enumerate((1, 3)):
        headings = page.locator("#compare-results > div").nth(column).locator("h4")
        expect(headings).to_have_text(get_hit_ids(diptych.load(f"exams/{version}").search(QUERY, k=5)))
        expect(headings.first).to_be_in_viewport()


def test_worst_queries_and_suspect_labels_have_their_images(open_view, page, exams):
    open_view("inspect")
    inspection = diptych.inspect("exams/1")
    expect(page.locator("#worst-queries h3")).to_have_text([query["id"] for query in inspection["worst_queries"]])
    card = page.locator("#worst-queries > ol > li").first
    press_with_keyboard(card.get_by_text("What it retrieved"))
    expect_visible_text(card, *(hit["id"] for hit in inspection["worst_queries"][0]["retrieved"]))
    expect(card.locator("img").first).to_have_js_property("naturalWidth", 64)
    page.get_by_label("Worst queries").press("ArrowRight")
    suspect = page.locator("#suspect-labels li", has_text=exams.mislabeled_id)
    expect_visible_text(suspect, "Predicted label", exams.rows[-1]["text"])
    suspect.scroll_into_view_if_needed()
    expect(suspect.locator("img").first).to_have_js_property("naturalWidth", 64)


def test_a_double_click_starts_one_run_whose_refusal_is_shown(open_view, page, server, exams):
    open_view("train", champion=2)
    cards = page.locator("#runs > li")
    expect_visible_text(cards.first, "failed", "validate:", "No version was made")
    expect_visible_text(cards.last, "gate inconclusive", "current, 260 records", exams.run_summary["run_id"], "Too few")
    expect_visible_text(page.locator("#schedules"), "no Kubeflow endpoint")
    previous_run_count = cards.count()
    get_button(page, "Start").click()
    enter_token(page, USER_TOKEN)
    expect_on_screen(page.locator("#token-status"), "Wrong token")
    get_button(page, "Cancel").click()
    page.evaluate("token => { sessionStorage.token = token; }", PERSONAL_TOKEN)
    expect(page.locator("#user")).to_have_text("reviewer")

    page.get_by_label("Promote it").check()
    get_button(page, "Start").dblclick()
    expect_on_screen(page.locator("#launch"), "is in progress")
    headers = {"Authorization": f"Bearer {SHARED_TOKEN}"}
    assert server.post("/api/runs", json={"dataset": "current"}, headers=headers).status_code == 409
    expect(page.locator("#run-status")).to_be_hidden()
    expect(page.locator("#launch")).to_contain_text("without a promotion", timeout=300_000)
    expect(cards).to_have_count(previous_run_count + 1)
    expect_visible_text(cards.first, "by reviewer", "identical to version 1", "To promote it anyway")
    expected_steps = [step["name"] for step in exams.run_summary["steps"]]
    expect(cards.first.locator(".steps strong")).to_have_text([*expected_steps, "promote"])
    expect(cards.first.locator(".steps .warning")).to_contain_text("inconclusive")
    expect(cards.first.locator(".steps .error")).to_contain_text("refused")


def test_after_a_restart_an_operator_sees_schedules_and_submits_to_kubeflow(exams, start_server, page, tmp_path):
    with start_server("exams/1") as client:
        page.goto(f"{client.base_url}/#train")
        expect_visible_text(page.locator("#no-datasets"), "No dataset is configured")
    expect_on_screen(page.locator("#server-status"), "The server cannot be reached")
    kubeflow = FakeKubeflowApi()
    with run_fake_server(kubeflow) as endpoint:
        cluster = f"endpoint: '{endpoint}', image: 'registry.example/diptych:1', cache: 's3://team/cache'"
        config = tmp_path / "team.yaml"
        config.write_text(f"cluster: {{{cluster}}}")
        diptych.schedule("create", "s3://team/exams", name="exams", cron="0 12 15 6 *", config=config)
        settings = {"datasets": {"archive": "s3://team/exams"}, "config_file": str(config)}
        with start_server("exams/2", port=client.base_url.port, operator_token=SHARED_TOKEN, **settings):
            expect(page.locator("#serving")).to_have_text("exams · version 2")
            expect(page.locator("#server-status")).to_be_hidden()
            expect_visible_text(page.locator("#schedules"), "retrain: archive", "0 12 15 6 *", "Next run: Jun 1")
            page.get_by_label("Where").select_option("Kubeflow")
            press_with_keyboard(get_button(page, "Start"))
            enter_token(page, SHARED_TOKEN)
            expect(page.locator("#launch")).to_contain_text("has finished", timeout=120_000)
    (run,) = kubeflow.stored["runs"].values()
    assert run["runtime_config"]["parameters"].items() >= {"data": "s3://team/exams", "name": "exams"}.items()


def test_an_auditor_traces_verifies_and_sees_a_withdrawal(open_view, page, exams):
    row = exams.rows[60]
    open_view("audit")
    expect_visible_text(page.locator("#withdrawals"), "Nothing has been withdrawn")
    page.get_by_label("Record id").fill(row["group"])
    press_with_keyboard(get_button(page, "Trace"))
    expect_visible_text(
        page.locator("#trace-result"), "exams, version 2", "scans, version 1", row["id"], "In production"
    )
    press_with_keyboard(get_button(page, "Verify"))
    expect_on_screen(page.locator("#verify-result p").first, "Version 1 is intact")

    image_path = exams.data / row["images"][0]
    original_content = image_path.read_bytes()
    try:
        image_path.write_bytes(original_content + b"changed")
        get_button(page, "Verify").click()
        expect_visible_text(page.locator("#verify-result"), "Version 1 has 1 problem", row["id"], "changed image")
    finally:
        image_path.write_bytes(original_content)

    training_row = next(row for row in exams.rows[60:] if row["split"] == "train")
    diptych.withdraw(training_row["id"], name="exams", reason=exams.markup)
    expect_visible_text(
        page.locator("#withdrawals"), "1 withdrawal outstanding", "exams/1", "diptych purge", exams.markup
    )
    page.get_by_label("Or an image file").set_input_files(exams.data / training_row["images"][0])
    get_button(page, "Trace").click()
    expect_visible_text(page.locator("#trace-result"), training_row["id"], "Withdrawn", "matched as image")


@pytest.mark.skipif(not AXE_CORE_SCRIPT, reason="set AXE_CORE_SCRIPT to the path of axe-core's axe.min.js")
def test_axe_finds_no_serious_violation(open_view, page, server):
    axe_source = Path(AXE_CORE_SCRIPT).read_text("utf-8")

    def check_page(ready_selector, color_schemes=("light", "dark")):
        expect(page.locator(ready_selector).first).to_be_visible()
        if not page.evaluate("'axe' in window"):
            page.evaluate(axe_source)
        for color_scheme in color_schemes:
            page.emulate_media(color_scheme=color_scheme)
            options = {"resultTypes": ["violations"], "iframes": False}
            if color_scheme == "dark":
                options["runOnly"] = ["color-contrast", "link-in-text-block"]
            violations = page.evaluate("async options => (await axe.run(options)).violations", options)
            serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
            assert not [(violation["id"], violation["nodes"][0]["html"]) for violation in serious], ready_selector

    open_view("search")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_role("spinbutton", name="Results").fill("2")
    search_text(page)
    page.get_by_role("spinbutton", name="Results").fill("3")
    check_page("#stale-results")
    page.locator("#results .thumbnails button").first.click()
    check_page("#lightbox img")
    page.keyboard.press("Escape")
    for view, ready_selector in (
        ("compare?old=1&new=2", "#compare-slices table"),
        ("train", "#runs .steps"),
        ("audit", "#withdrawals p"),
        ("inspect", "#worst-queries h3"),
        ("models", "#versions h3"),
    ):
        page.goto(f"{server.base_url}/#{view}")
        check_page(ready_selector)
    get_button(get_version_card(page, 2), "Promote…").click()
    check_page("#sign-in")
    enter_token(page, PERSONAL_TOKEN)
    check_page("#action")
    page.set_extra_http_headers({"Authorization": f"Bearer {USER_TOKEN}"})
    for route in ("report", "validation", "dossier"):
        page.goto(f"{server.base_url}/api/versions/1/{route}")
        check_page("h1", color_schemes=["light"])
