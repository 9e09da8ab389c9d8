"""The PostgreSQL source against a real PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack

import asyncpg
import pytest

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers.postgres import CERTIFIED_USER, PASSWORD, SUPERUSER, postgres
from loadtest.stack.waiting import until
from sublet.adapters.sources import Reading, SourceError
from sublet.adapters.sources import postgres as module
from sublet.adapters.sources.postgres import PostgresSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import PostgresQuery
from tests.adapters.sources.contract import Relay, SourceContract, Subject

LOGIN = {"username": SUPERUSER, "password": PASSWORD}
COUNTS = """select count(*) filter (where taken_by is null), count(taken_by) from jobs; -- a comment"""
IS_ENCRYPTED = "select ssl::int from pg_stat_ssl where pid = pg_backend_pid()"
SESSIONS = "select count(*) from pg_stat_activity where application_name = 'sublet'"


@pytest.fixture(scope="module")
def postgres_server(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


def connect(server):
    return asyncpg.connect(server.url, user=SUPERUSER, password=PASSWORD, ssl=False)


@pytest.fixture
async def app(postgres_server):
    client = await connect(postgres_server)
    await client.execute("drop table if exists jobs; create table jobs (id serial, body text, taken_by text)")
    yield client
    await client.close()


@pytest.fixture
async def read(postgres_server, app):
    """Runs a query through one shared source."""
    url = postgres_server.url
    async with PostgresSource(PostgresQuery(url=url, query=COUNTS), SourceSecret(LOGIN)) as source:
        yield lambda query: source.read(PostgresQuery(url=url, query=query))


async def read_once(url, secret, query="select 1"):
    queue = PostgresQuery(url=url, query=query)
    async with PostgresSource(queue, SourceSecret(secret)) as source:
        return await source.read(queue)


async def failure(reading):
    with pytest.raises(SourceError) as caught:
        await reading
    return f"{caught.value.reason}: {caught.value}"


async def until_it_gives(app, query, value):
    async def gives():
        return await app.fetchval(query) == value

    await until(gives, 30)


class TestContract(SourceContract):
    @pytest.fixture
    def subject(self, postgres_server, app):
        def put(count):
            return app.execute("insert into jobs (body) select 'x' from generate_series(1, $1)", count)

        def queue_at(port):
            return PostgresQuery(url=f"postgresql://127.0.0.1:{port}/postgres", query=COUNTS)

        secrets = SourceSecret(LOGIN), SourceSecret(LOGIN | {"password": "mistaken"})
        return Subject("postgres", postgres_server.port, queue_at, put, *secrets, (PASSWORD, "mistaken"))


async def test_one_row_gives_waiting_and_optionally_running(read):
    assert await read("select 3") == Reading(3)
    assert await read("select 3::bigint, 0::smallint") == Reading(3, 0)
    assert await read("select 1 as running, 2 as waiting") == Reading(2, 1)
    assert await read("-- Rounded up.\nwith t as (select 0.1, 1.5::float) table t;\n") == Reading(1, 2)


async def test_an_answer_that_is_no_count_says_how_to_mend_the_query_and_quotes_nothing(read):
    advice = {
        "select sum(id) from jobs": "NULL for waiting. If that means none, use COALESCE",
        "select 1, null::int": "NULL for running",
        "select count(*) from jobs group by body": "no row",
        "select generate_series(1, 1000000000)": "several rows",
        "select -1": "GREATEST",
        "select 'private'": "Cast it",
        "select true": "Cast it",
        "select 'NaN'::numeric": "NaN",
        "select 'Infinity'::float": "infinity",
        "select 1e1000": "too large",
        "select 1, 2, 3": "number of columns",
        "select": "number of columns",
        "select 'private'::text::int": "InvalidAnswer: the query failed (SQLSTATE 22P02)",
        "select count(*) from private": "NotFound: the query names a table",
        "select $1::int": "Check the url and the query",
        "select repeat('private', 1000000)": "larger than 65536 bytes",
        "select repeat('private', 1000000)::int": "larger than 65536 bytes",
    }
    for query, expected in advice.items():
        found = await failure(read(query))
        assert expected in found, query
        assert "private" not in found
        assert await read(COUNTS) == Reading(0, 0)


async def test_not_even_a_superusers_query_can_write(app, read):
    await app.execute(
        "insert into jobs (body) values ('x'); create or replace function wipe() returns int language sql "
        "as 'delete from jobs returning 1'"
    )
    for query in [
        "delete from jobs returning 1",
        "with gone as (delete from jobs returning 1) select count(*) from gone",
        "set transaction read write",
        "select 1; commit; delete from jobs",
        "do $$ begin commit; delete from jobs; end $$",
        "select wipe()",
        "select set_config('transaction_read_only', 'off', true), wipe()",
        "select nextval('jobs_id_seq')",
        "select id from jobs for update",
    ]:
        assert (await failure(read(query))).startswith("InvalidAnswer"), query
    assert tuple(await app.fetchrow("select count(*), nextval('jobs_id_seq') from jobs")) == (1, 2)


async def test_a_query_leaves_nothing_in_its_session(read):
    session = await read("select pg_backend_pid()")
    await read("select length(set_config('search_path', 'elsewhere', false)), pg_try_advisory_lock(1)::int")
    assert await read(COUNTS) == Reading(0, 0)
    assert await read("select count(*) from pg_locks where locktype = 'advisory'") == Reading(0)
    assert await read("select count(*) from pg_prepared_statements") == Reading(0)
    assert await read("select pg_backend_pid()") == session


async def test_the_server_ends_a_query_at_the_time_limit(read, monkeypatch):
    monkeypatch.setattr(module, "QUICK_S", 0.02)
    monkeypatch.setattr(module, "TIME_LIMIT_S", 0.05)
    query = "select length(set_config('statement_timeout', '0', false)), length(pg_sleep(60)::text)"
    assert (await failure(read(query))).endswith("An index may help (SQLSTATE 57014)")


async def test_slow_queries_hold_up_no_quick_one_and_connections_are_few(app, read, monkeypatch):
    monkeypatch.setattr(module, "TIME_LIMIT_S", 60)
    await until_it_gives(app, SESSIONS, 0)
    async with app.transaction():
        await app.execute("lock table jobs")
        slow = [asyncio.create_task(read(f"select count(*) + {index} from jobs")) for index in range(12)]
        quick = await asyncio.gather(*(read(f"select {index}") for index in range(50)))
        assert [each.waiting for each in quick] == list(range(50))
        assert not any(each.done() for each in slow)
        slow.pop().cancel()
    assert [each.waiting for each in await asyncio.gather(*slow)] == list(range(11))
    assert await app.fetchval(SESSIONS) <= 10


async def test_a_session_that_was_ended_is_replaced(app, read):
    session = (await read("select pg_backend_pid()")).waiting
    await app.execute("select pg_terminate_backend($1, 30000)", session)
    await app.execute("select 1")
    assert await read(COUNTS) == Reading(0, 0)


async def test_pools_with_a_wrong_password_share_one_attempt(postgres_server):
    relay = Relay(postgres_server.port)
    await relay.start()
    queue = PostgresQuery(url=f"postgresql://127.0.0.1:{relay.port}/postgres", query="select 1")
    async with PostgresSource(queue, SourceSecret(LOGIN | {"password": "mistaken"})) as source:
        [found] = set(await asyncio.gather(*(failure(source.read(queue)) for _ in range(20))))
    await relay.stop()
    assert (found.partition(":")[0], relay.accepted) == ("AccessDenied", 1)


async def test_a_secret_may_hold_a_url_or_libpqs_settings(postgres_server):
    url = postgres_server.url.replace("//", f"//{SUPERUSER}:{PASSWORD}@")
    settings = f"host=127.0.0.1 port={postgres_server.port} user={SUPERUSER} password='{PASSWORD}'"
    assert await read_once(None, {"url": url}, IS_ENCRYPTED) == Reading(1)
    assert await read_once(None, {"url": f"{settings} sslmode=disable"}, IS_ENCRYPTED) == Reading(0)
    assert (await failure(read_once(None, {"url": f"{settings} dbname=none"}))).startswith("NotFound")


async def test_sslmode_and_the_secret_decide_how_the_server_is_checked(postgres_server, tmp_path):
    write_self_signed(tmp_path / "other.crt", tmp_path / "other.key")
    url, trusting = postgres_server.url, LOGIN | {"ca.crt": postgres_server.certificate.read_text()}
    misnamed, other = url.replace("127.0.0.1", "localhost"), (tmp_path / "other.crt").read_text()
    assert await read_once(url, trusting, IS_ENCRYPTED) == Reading(1)
    assert await read_once(f"{url}?sslmode=require", LOGIN, IS_ENCRYPTED) == Reading(1)
    assert await read_once(f"{misnamed}?sslmode=verify-ca", trusting, IS_ENCRYPTED) == Reading(1)
    assert "not trusted" in await failure(read_once(misnamed, trusting))
    assert "not trusted" in await failure(read_once(f"{url}?sslmode=verify-full", LOGIN))
    assert "not trusted" in await failure(read_once(f"{url}?sslmode=require", LOGIN | {"ca.crt": other}))


async def test_a_standby_without_a_primary_gives_no_count_until_it_is_promoted(tmp_path):
    with postgres(tmp_path, is_standby=True) as standby:
        assert "Incomplete: PostgreSQL is a standby" in await failure(read_once(standby.url, LOGIN))
        admin = await connect(standby)
        assert await admin.fetchval("select pg_promote()")
        await admin.close()
        assert await read_once(standby.url, LOGIN) == Reading(1)


async def test_a_server_without_tls_is_used_only_if_sslmode_allows_it(postgres_server, app):
    async with AsyncExitStack() as undo:
        undo.push_async_callback(until_it_gives, app, "show ssl", "on")
        undo.push_async_callback(app.execute, "select pg_reload_conf()")
        undo.push_async_callback(app.execute, "alter system reset ssl")
        await app.execute("alter system set ssl = off")
        await app.execute("select pg_reload_conf()")
        await until_it_gives(app, "show ssl", "off")
        assert await read_once(postgres_server.url, LOGIN, IS_ENCRYPTED) == Reading(0)
        assert "offers no TLS" in await failure(read_once(f"{postgres_server.url}?sslmode=require", LOGIN))


async def test_credentials_come_from_the_secret_and_never_from_sublets_own(
    postgres_server, app, tmp_path, monkeypatch
):
    await app.execute(f"create user {CERTIFIED_USER} password 'own'")
    url, certificate, key = postgres_server.url, postgres_server.certificate, postgres_server.key
    (tmp_path / ".pgpass").write_text("*:*:*:*:own\n")
    (tmp_path / ".pgpass").chmod(0o600)
    own = {"HOME": tmp_path, "PGUSER": CERTIFIED_USER, "PGPASSWORD": "own", "PGSSLMODE": "disable"}
    for name, value in (own | {"PGSSLCERT": certificate, "PGSSLKEY": key}).items():
        monkeypatch.setenv(name, str(value))
    secret = {"username": CERTIFIED_USER, "password": "own", "ca.crt": certificate.read_text()}
    secret |= {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}

    def without(*keys):
        return failure(read_once(url, {name: value for name, value in secret.items() if name not in keys}))

    assert await read_once(url, secret) == Reading(1)
    assert (await without("password")).startswith("AccessDenied")
    assert (await without("tls.crt", "tls.key")).startswith("AccessDenied")
    assert (await without("username")).endswith("the key username")
    assert "lacks a privilege" in await failure(read_once(url, secret, COUNTS))


async def test_a_server_cannot_keep_sublet_hashing_a_password(postgres_server, app):
    await app.execute("set scram_iterations = 100000; create user costly password 'own'")
    login = {"username": "costly", "password": "own"}
    assert "scram_iterations below" in await failure(read_once(postgres_server.url, login))


async def test_a_pool_follows_a_table_from_zero_and_back(postgres_server, app):
    take = """update jobs set taken_by = $1 where id =
        (select id from jobs where taken_by is null limit 1 for update skip locked) returning id, body"""

    def put(bodies):
        return app.execute("insert into jobs (body) select unnest($1::text[])", bodies)

    async def consume(pod):
        client = await connect(postgres_server)
        while not pod.is_stopping:
            if job := await client.fetchrow(take, pod.name):
                await pod.work(job["body"])
                await client.execute("delete from jobs where id = $1", job["id"])
            else:
                await asyncio.sleep(0.05)
        await client.close()

    source = {"postgres": {"url": postgres_server.url, "query": COUNTS}, "interval": "0.1s"}
    await life_cycle(source, put, consume, LOGIN)
    assert await app.fetchval("select count(*) from jobs") == 0


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://127.0.0.1/app?{key}=/hidden" for key in ("passfile", "sslkey", "service", "host")),
        "postgresql://127.0.0.1/app?sslmode=hidden",
        "postgresql:///hidden",
        "postgresql://%2Fhidden/app",
        "postgresql://one,hidden/app",
        "host=/hidden",
        "host=127.0.0.1 sslrootcert=/hidden",
        "host=127.0.0.1 password='hidden",
    ],
)
def test_a_url_that_names_a_file_or_a_socket_is_refused_and_not_quoted(url):
    with pytest.raises(SourceError, match=r"^the url ") as caught:
        PostgresSource(PostgresQuery(query="select 1"), SourceSecret(LOGIN | {"url": url}))
    assert "hidden" not in str(caught.value)
