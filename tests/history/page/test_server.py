import asyncio
import subprocess
from html.parser import HTMLParser
from urllib.request import urlopen

import pytest

from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.servers.sublet import SUBLET, sublet_server
from loadtest.stack.waiting import until
from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import BusError
from sublet.controllers.framework.messages.balancer import NodeLoad
from sublet.history.page import follower
from sublet.history.page.render import as_html
from sublet.history.reading import reports
from sublet.history.state.series import Point
from sublet.history.state.view import InstallationView
from sublet.runtime.topics import Topics
from tests.cli.embedded.conftest import laptop_with
from tests.command import sublet
from tests.history.page.conftest import HOSTILE

__all__ = ["laptop_with"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


async def test_it_shows_waiting_tasks_and_never_their_payloads(served):
    await served.system.client.submit("a", task="t", payload="a secret")

    html = await served.html_with("<dt>Waiting tasks</dt><dd><b>1</b>")

    assert "secret" not in html
    assert {"a", "duo", "own", "guest/guest"} <= set(Parsed(html).texts)
    assert "Cores of duo over time" in html


async def test_names_stay_text(served):
    for name in HOSTILE:
        await served.name_everything(name)

    await served.html_with("<dt>Holds</dt><dd><b>4</b>")
    page = Parsed(await served.html_with("<dt>Open notices</dt><dd><b>4</b>"))

    # In a chart's caption, the table of tenants, three cells of a notice and four of a hold.
    assert [page.texts.count(name) for name in HOSTILE] == [9] * 4
    assert (page.tags.count("img"), page.tags.count("script")) == (0, 1)


def test_it_lists_hot_nodes_up_to_a_limit():
    view = InstallationView()
    view.reporting = ["balancer"]
    view.cache.node_loads |= {
        f"<n{n:03}>": NodeLoad("main", "NoRoom", "No node has room.") for n in range(205)
    }

    texts = Parsed(as_html(view, None, 1e9, "1h")).texts

    assert {"<n000>", "<n199>", "No node has room.", "And 5 more."} <= set(texts)
    assert "<n200>" not in texts


def test_a_plot_begins_with_what_held_at_its_start(monkeypatch):
    view, now = InstallationView(), 86400
    points = [Point(now - 2000, 9, 2, evictions=1), Point(now - 900, 4, 2), Point(now - 60, 1, 2, 3)]
    monkeypatch.setattr(view, "series", lambda _: {"a": points})

    short, long = (set(Parsed(as_html(view, None, now, span)).texts) for span in ("10m", "1h"))

    assert {"peak 4", "3 notices at 23:59:00", "23:52"} <= short
    assert "1 eviction" not in short
    assert {"peak 9", "1 eviction"} <= long


async def test_it_is_stale_while_a_service_is_silent(served, monkeypatch):
    monkeypatch.setattr(reports, "STALE_AFTER_S", 1)
    await served.system.stop("scaler")
    assert '<body class="stale">' in await served.html_with("Stale. Nothing is heard from the scaler.")

    served.system.start("scaler")
    assert '<body class="live">' in await served.html_with(">Live<")


async def test_it_keeps_what_it_knew_while_the_bus_is_away(monkeypatch):
    outage = asyncio.Event()

    async def follow(bus, topics, view, caught_up):
        if not outage.is_set():
            caught_up.set()
        await outage.wait()
        raise BusError("The broker is away.")

    monkeypatch.setattr(follower, "follow", follow)
    following = follower.ViewFollower(MemoryBus(), Topics(), None)
    running = asyncio.create_task(following.run())
    known = await until(lambda: following.view)

    outage.set()
    await until(lambda: following.stale_reason == "The topics cannot be read just now.")
    assert following.view is known

    outage.clear()
    await until(lambda: following.view is not known)
    running.cancel()


async def test_it_gives_up_on_topics_that_were_never_there():
    with pytest.raises(BusError, match="--topic-prefix"):
        await follower.ViewFollower(MemoryBus(), Topics(), None).run()


async def test_it_answers_only_a_get_of_its_own_files_under_a_loopback_name(served):
    for method, path, host, status in (
        *(("GET", path, "localhost:1", 200) for path in ("/", "/?span=24h", "/page.css", "/page.js")),
        *((method, "/", "localhost", 405) for method in ("POST", "PUT", "DELETE", "HEAD", "OPTIONS")),
        ("GET", "/", "example.test", 403),
        ("GET", "/page.js", "localhost.example.test", 403),
        ("GET", "/server.py", "localhost", 404),
        ("GET", "/?span=soon", "localhost", 400),
    ):
        async with served.system.session.request(
            method, served.url + path, headers={"Host": host}
        ) as response:
            assert response.status == status, (method, path, host)
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_an_embedded_run_serves_it_when_asked(laptop_with):
    where = f"{LOOPBACK}:{free_port()}"
    laptop = laptop_with(f"--page={where}")

    laptop.until(lambda: b">Live<" in urlopen(f"http://{where}", timeout=30).read())

    assert f"Its live page is at http://{where}." in laptop.log


def test_the_flag_needs_an_embedded_run():
    assert "sublet page" in sublet("run", f"--page={LOOPBACK}:0", status=2).stderr


def test_the_command_reads_kafka_and_says_that_no_service_runs(kafka, tmp_path):
    flags, where = (f"--kafka={kafka.bootstrap}", "--topic-prefix=page"), f"{LOOPBACK}:{free_port()}"
    subprocess.run([*SUBLET, "topics", *flags, "--partitions=1"], check=True, capture_output=True)

    def html():
        return urlopen(f"http://{where}", timeout=30).read().decode()

    arguments = "page", *flags, f"--listen={where}"
    with sublet_server(*arguments, log=tmp_path / "page.log", ready=lambda: "Tenants" in html()):
        assert "Stale. Nothing is heard from the observer or the ledger or the scaler." in html()
