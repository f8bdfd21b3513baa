"""Home, and a new task."""

import re
from urllib.parse import urljoin

from playwright.sync_api import expect
from rig import cell
from steps import agent, click, lose_reply, one_size, waits_for, with_keyboard


def test_what_waits_is_answered_in_place(page, node, model, visit):
    visit(node)
    expect(page.get_by_text("No agents yet")).to_be_visible()
    node.run(
        "spawn", "--name", "asker", model.task("ask", cell("await ask_user('Drop it?', options=['keep'])"))
    )
    question = page.locator(".card", has_text="Drop it?")
    question.get_by_label("Your answer").fill("only in staging")

    node.run(
        "spawn", "--name", "careful", "--approve", model.task("write", cell("open('ran', 'w') # \u202e"))
    )
    expect(page.locator(".card pre")).to_have_text("open('ran', 'w') # ⟨U+202E⟩")
    expect(page).to_have_title(re.compile(r"^\(2\)"))
    expect(question.get_by_label("Your answer")).to_be_focused()
    click(page, "Run it")
    click(question, "Answer")
    expect(page.locator(".card")).to_have_count(0)
    for name in ["asker", "careful"]:
        node.run("wait", name)
    assert model.heard("ask").count("only in staging") == 1 and (node.work / "ran").exists()


def test_families_are_live_trees_that_can_be_filtered(page, node, model, visit):
    node.run("-p", "--name", "other", "hello")
    visit(node)
    spawn = "await rlm.collect([await rlm('work', name=f'part-{n}') for n in range(70)])"
    node.run("-p", "--name", "lead", model.task("lead", cell(spawn)))
    total = sum(row["usage"]["cost"] for row in node.data("list"))
    expect(page.locator(".figures")).to_have_text(f"72 agents0 running${total:.2f} today")
    expect(page.locator(".name").first).to_have_text("lead")
    page.locator(".row").last.scroll_into_view_if_needed()
    page.locator("main").evaluate("main => main.scrollTop = 1e6")
    expect(page.locator(".name").last).to_have_text("other")

    page.locator(".row").last.click()
    expect(page.get_by_role("heading", name="other")).to_be_visible()
    click(page, "Home", "link") if page.viewport_size["width"] < 720 else page.go_back()
    expect(page.locator(".row", has_text="other")).to_be_focused()
    expect(page.locator(".row", has_text="other")).to_be_in_viewport()

    page.get_by_label("Filter").fill("PART-42 idle")
    expect(page.locator(".name")).to_have_text(["lead", "part-42"])
    page.reload()
    expect(page.locator(".name")).to_have_text(["lead", "part-42"])
    node.run("delete", "lead")
    expect(page.get_by_text("No agent matches")).to_be_visible()


def test_a_new_task_gets_all_its_options(page, node, model, visit):
    (node.work / "project").mkdir()
    visit(node)
    click(page, "New task", "link")
    for label, text in {"Prompt": "Tidy up", "Folder": "missing", "Budget": "lots", "Name": "tidy"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Model").fill("script/other-model")
    page.get_by_label("Worktree").check()
    page.get_by_label("Sandbox").check()
    page.reload()
    for complaint, label, text in [
        ("is not a budget", "Budget", "1.5m"),
        ("Cannot work in", "Folder", "project"),
    ]:
        click(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
        page.get_by_label(label, exact=True).fill(text)
    model.task(
        "Tidy up",
        cell("import os; print('writable:', os.access('/var', os.W_OK), 'HTTPS_PROXY' in os.environ)"),
    )
    click(page, "Start")
    expect(page.locator(".preview")).to_have_text("writable: False True")
    row = agent(node, "tidy")
    assert (row["model"], row["budget"]["limit"]) == ("script/other-model", 1_500_000)
    assert row["began_in"] == str((node.work / "project").resolve())


@one_size
def test_a_start_whose_reply_is_lost_makes_one_root(page, node, visit):
    visit(node)
    click(page, "New task", "link")
    page.get_by_label("Prompt").fill("Once")
    lost = lose_reply(page, "start")
    click(page, "Start")
    expect(page.locator(".entry .markdown")).to_have_text("done")
    assert (len(lost), len(node.data("list"))) == (1, 1)


@with_keyboard
def test_a_double_click_does_not_approve_the_next_cell(page, node, model, visit):
    for name in ["one", "two"]:
        node.run("spawn", "--name", name, "--approve", model.task(name, cell(f"open({name!r}, 'w')")))
    visit(node)
    expect(page.locator(".card")).to_have_count(2)
    answers = []
    page.on("request", lambda it: '"answer"' in (it.post_data or "") and answers.append(it.post_data_json))
    page.get_by_role("button", name="Run it").first.click()
    expect(page.locator(".card")).to_have_count(1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="Refuse").press("Enter")
    expect(page.locator(".card")).to_have_count(0)
    assert [answer["text"] for answer in answers] == ["yes", "no"]


@with_keyboard
def test_a_row_keeps_the_focus_when_families_change_places(page, node, model, visit, tmp_path):
    for name in ["slow", "quick"]:
        node.run("spawn", "--name", name, model.task(name, cell(waits_for(tmp_path / name))))
    visit(node)
    expect(page.locator(".name")).to_have_text(["quick", "slow"])
    page.locator(".row").last.focus()
    (tmp_path / "quick").touch()
    expect(page.locator(".name")).to_have_text(["slow", "quick"])
    expect(page.locator(".row").first).to_be_focused()


@one_size
def test_a_shelved_family_is_counted_and_comes_back_when_its_page_is_opened(page, bench, visit):
    node = bench.node("laptop", "[runtime]\nsleepers_in_memory = 0")
    node.run("-p", "--name", "old", "hello")
    visit(node)
    expect(page.locator(".figures")).to_contain_text("1 more shelved")
    config = node.home / "config.toml"
    config.write_text(config.read_text().replace("sleepers_in_memory = 0", ""))

    page.goto(urljoin(page.url, f"/agents/{node.data('list', '--all')[0]['id']}"))

    expect(page.get_by_role("heading", name="old")).to_be_visible()
