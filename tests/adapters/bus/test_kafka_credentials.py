"""What needs no broker: flags that do not go together, and where a secret must not show."""

import asyncio

import pytest
from click.testing import CliRunner

from sublet.adapters.bus.kafka import KafkaSettings
from sublet.adapters.bus.kafka.oauth import ClientCredentials
from sublet.adapters.bus.kafka.settings import Account, PasswordLogin
from sublet.adapters.credentials import CredentialError
from sublet.cli import main
from sublet.cli.shared.kafka import KafkaFlags, _login
from tests.runtime.virtual_time import in_virtual_time

SECRET = "open-sesame"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--kafka-sasl=plain --kafka-username=me", "SUBLET_KAFKA_PASSWORD"),
        ("--kafka-username=me", "needs --kafka-sasl"),
        ("--kafka-token-file=one-line", "need --kafka-sasl oauthbearer"),
        ("--kafka-sasl=oauthbearer", "needs either"),
        ("--kafka-cert-file=one-line", "go together"),
        ("--kafka-ca-file=one-line", "one-line is not a certificate"),
        ("--kafka-cert-file=one-line --kafka-key-file=one-line", "is not a certificate and its"),
        ("--kafka-sasl=oauthbearer --kafka-token-file=absent", "absent cannot be read"),
        ("--kafka-sasl=plain --kafka-username=me --kafka-password-file=two-lines", "one line"),
        (f"--kafka-password={SECRET}", "No such option"),
        (f"--kafka-oauth-url=https://me:{SECRET}@login.invalid", "no username or password"),
    ],
)
def test_unfit_settings_are_bad_input_and_no_secret_is_quoted(flags, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "sublet.cli.commands.topics.until_stopped", lambda _: pytest.fail("It went on to connect.")
    )
    (tmp_path / "one-line").write_text(SECRET)
    (tmp_path / "two-lines").write_text(f"{SECRET}\n{SECRET}\n")

    result = CliRunner().invoke(main, ["topics", "--kafka=broker.invalid", *flags.split()])

    assert result.exit_code == 2
    assert complaint in result.output
    assert SECRET not in result.output


async def test_a_token_file_is_read_again_for_each_connection(tmp_path):
    (file := tmp_path / "token").write_text("first\n")
    login = _login(
        dict.fromkeys(KafkaFlags.__annotations__) | {"kafka_sasl": "oauthbearer", "kafka_token_file": file}
    )

    first = await login.token()
    file.write_text("second\n")

    assert (first, await login.token()) == ("first", "second")


class Scripted(ClientCredentials):
    is_away, posts = False, 0

    async def post(self):
        if self.is_away:
            raise CredentialError("The server is away")
        self.posts += 1
        return f'{{"access_token": "{SECRET}-{self.posts}", "expires_in": 100}}'.encode()


@in_virtual_time
async def test_a_token_is_renewed_before_it_expires_and_serves_until_then_if_the_server_is_away():
    grant = Scripted("https://login.invalid", Account("me", SECRET))
    tokens = [await grant.token()]
    for pause_s, is_away in [(70, False), (10, False), (90, True)]:
        await asyncio.sleep(pause_s)
        grant.is_away = is_away
        tokens.append(await grant.token())
    await asyncio.sleep(11)

    assert [token[-1] for token in tokens] == ["1", "1", "2", "2"]
    with pytest.raises(CredentialError):
        await grant.token()


async def test_no_repr_shows_a_secret():
    grant = Scripted("https://login.invalid", Account("me", SECRET))
    await grant.token()

    assert SECRET not in repr([grant, KafkaSettings("broker", login=PasswordLogin("PLAIN", grant.account))])
