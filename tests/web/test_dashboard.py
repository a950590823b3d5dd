"""The dashboard, in headless Chromium."""

import pytest
from attrs import evolve
from playwright.sync_api import expect

from remote_slurm.model.attempt import Block, State
from remote_slurm.model.records import SetAside
from remote_slurm.store import attempts, cursors, health, stops
from tests.ports import free_port
from tests.stores import add_jobs, configure
from tests.values import HOSTILE, attempt
from tests.web.serving import chromium, serving

PAGES = ["/", "/workflows", "/jobs", "/attempts", "/jobs/11", "/nodes", "/audit"]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site.address, timezone_id="Asia/Tokyo") as context:
        context.set_default_timeout(90_000)
        yield context.new_page()


def rows(page):
    return [row.split() for row in page.locator("tbody tr").all_inner_texts()]


def test_the_overview_tells_what_failed_and_what_was_recovered(page, site):
    held = attempt(13, blocked=Block.LAUNCH_FAILURE)
    attempts.save(site.store, held)
    attempts.place_in_queue(site.store, held.job_id, held.key)
    page.goto("/")
    assert page.locator(".tiles strong").all_inner_texts() == ["1", "2", "1", "8.0"]
    assert "Observing" in page.inner_text("#pulse")
    assert page.locator("#failing .id").all_inner_texts() == ["13", "11"]
    assert page.locator("#failing .state").all_inner_texts()[1] == "exit code 3"
    assert "after attempt 0 (node failure)" in page.inner_text("#recovered")
    page.click("nav.choice >> text=7d")
    expect(page.locator(".tiles")).to_contain_text("of 4 that ended")
    page.click("nav >> text=Nodes")
    expect(page.locator("h1")).to_have_text("Failures by node")
    assert [row[:5] for row in rows(page)] == [
        ["n2", "2", "2", "1", "4.0"],
        ["n1", "1", "1", "0", "4.0"],
    ]


def test_a_job_is_drawn_to_scale_with_its_decisions(page, site):
    page.goto("/jobs/10")
    lane = page.locator(".timeline svg").first.bounding_box()
    for state, start, length in ("failed", 1, 2), ("running", 4, 1):
        bar = page.locator(f".timeline rect.{state}").bounding_box()
        hours = [5 * (bar["x"] - lane["x"]) / lane["width"], 5 * bar["width"] / lane["width"]]
        assert hours == pytest.approx([start, length], abs=0.1)
    first = page.inner_text("#attempt-0")
    for fact in "node failure", "n2 failed", "/logs/10.out", "Restart: a node failed":
        assert fact in first
    submitted = attempts.get(site.store, ("10", 0, 0)).submitted_at
    assert f"{(submitted.hour + 9) % 24:02}:{submitted:%M:%S}" in first


def test_arrays_components_reused_ids_and_missing_jobs_have_pages(page, site):
    add_jobs(site.store, ["14_[1-9%2]", "15+1"])
    attempts.save(site.store, evolve(attempt(10, state=State.UNKNOWN, name="new"), incarnation=1))
    page.goto("/jobs/12")
    assert [row[0] for row in rows(page)] == ["12_2", "12_1"]
    for id in "14_[1-9%2]", "15+1":
        page.goto("/jobs")
        page.get_by_role("link", name=id).click()
        expect(page.locator("h1")).to_contain_text(id)
    page.goto("/jobs/10")
    expect(page.locator("h1")).to_have_text("Job 10 new unknown")
    page.click("text=another job")
    expect(page.locator("h1")).to_have_text("Job 10 train running")
    page.goto("/jobs")
    page.locator("tr", has_text="running").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("Job 10 train running")
    assert page.goto("/jobs/404").status == 404
    assert "no job 404" in page.inner_text("main")


def test_search_narrows_as_one_types_and_pages_go_on(page, site):
    add_jobs(site.store, range(100, 160), workflow="many")
    page.goto("/workflows")
    page.get_by_label("Search").fill("MAN")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Search")).to_be_focused()
    page.click("text=many")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.click("text=Older")
    expect(page.locator("tbody tr")).to_have_count(10)


def test_the_page_refreshes_itself_and_says_when_it_cannot(page, site):
    page.clock.install()
    page.goto("/jobs")
    add_jobs(site.store, [99], name="newcomer")
    health.mark(site.store, "cluster", "slurmctld is down")
    stops.set_paused(site.store, True)
    page.clock.run_for(5000)
    expect(page.locator("tbody")).to_contain_text("newcomer")
    expect(page.locator("#notices")).to_contain_text("slurmctld is down")
    expect(page.locator("#notices")).to_contain_text("Recovery is paused")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.context.set_offline(True)
    page.clock.run_for(5000)
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("tbody")).to_contain_text("newcomer")


def test_on_a_phone_each_page_fits_keeps_text_as_text_and_loads_only_from_us(page, site):
    health.mark(site.store, "cluster", HOSTILE)
    health.set_aside(site.store, "queue", [SetAside(job_id=HOSTILE, problem=HOSTILE)])
    cursors.fail(site.store, "stdout", HOSTILE)
    add_jobs(site.store, [20], name="w" * 1000, workflow="w" * 256)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    for path in [*PAGES, "/jobs/20", f"/jobs?search={HOSTILE[:40]}&user={HOSTILE[:40]}"]:
        assert page.goto(path).ok
        assert page.locator("main img, main script").count() == 0
        assert HOSTILE[:-2] + r"\x1b\u202e" in page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert not complaints
    assert all(url.startswith(site.address) for url in requests)


def test_the_colours_follow_the_system(page):
    page.goto("/")
    for scheme, colour in ("light", "rgb(245, 246, 248)"), ("dark", "rgb(14, 17, 23)"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_browser_logs_in_with_the_token_to_a_store_that_is_still_empty(browser, tmp_path):
    (tmp_path / "token").write_text("s3cret")
    web = {"listen": f"127.0.0.1:{free_port()}", "token_file": str(tmp_path / "token")}
    login = {"username": "", "password": "s3cret"}
    with (
        serving(configure(tmp_path, web=web)) as address,
        browser.new_context(http_credentials=login) as context,
    ):
        page = context.new_page()
        for path in set(PAGES) - {"/jobs/11"}:
            assert page.goto(address + path, timeout=90_000).ok
            assert "has not answered yet" in page.inner_text("#notices")
            assert page.locator(".empty").count()
