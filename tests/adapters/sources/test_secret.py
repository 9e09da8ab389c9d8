"""A Secret's values as people save them, and TLS from memory."""

import codecs

import pytest

from loadtest.stack.certificate import write_self_signed
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.secret import SourceSecret

SAVED = {
    "clean": lambda text: text,
    "echo": lambda text: text + b"\n",
    "windows": lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n") + b"\r\n",
    "blank lines": lambda text: b"\n" + text + b"\n\n",
}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pems")
    for name in ("tls", "other"):
        write_self_signed(directory / f"{name}.crt", directory / f"{name}.key")
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_value_is_the_same_however_it_was_saved(save):
    secret = SourceSecret({"password": save(" pä ss ".encode()), "token": save(b" t "), "url": save(b"")})
    assert [secret.get(key) for key in ("password", "token", "url", "other")] == [" pä ss ", "t", None, None]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_another_encoding_is_refused_by_the_keys_name(encoding):
    with pytest.raises(SourceError, match=r"^the Secret's password is not UTF-8$"):
        SourceSecret({"password": "pä".encode(encoding)}).get("password")


def test_a_missing_key_is_named():
    with pytest.raises(SourceError, match="with the key username"):
        SourceSecret({"password": "p"}).require("username")


def test_secrets_are_equal_only_with_the_same_values_and_rights_and_show_no_value():
    one = SourceSecret({"password": "hunter2"})
    assert len({one, SourceSecret({"password": b"hunter2"})}) == 1
    assert one != SourceSecret({"password": "other"})
    assert one != SourceSecret({"password": "hunter2"}, may_use_own_identity=True)
    assert "hunter2" not in f"{one} {one!r}"


@pytest.mark.parametrize(
    "save",
    [*SAVED.values(), lambda text: "# Autorité\n".encode() + text.replace(b"\n", b"\n  ").rstrip()],
    ids=[*SAVED, "indented, with a comment"],
)
def test_certificates_load_however_they_were_saved(pems, save):
    values = pems | {"ca.crt": pems["tls.crt"] + pems["other.crt"]}
    secret = SourceSecret({key: save(value) for key, value in values.items()})
    assert secret.has_tls
    assert secret.tls().cert_store_stats()["x509"] == 2


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda pems: {"ca.crt": pems["tls.key"]}, "ca.crt is not a certificate"),
        (lambda pems: {"tls.key": b""}, "needed together"),
        (lambda pems: {"tls.key": pems["other.key"]}, "not a certificate and its unencrypted key"),
        (lambda pems: {"tls.key": b"x" * 2**20}, "not a certificate and its unencrypted key"),
    ],
)
def test_certificates_that_cannot_be_used_are_named(pems, change, problem):
    with pytest.raises(SourceError, match=problem) as raised:
        SourceSecret(pems | {"ca.crt": pems["tls.crt"]} | change(pems)).tls()
    assert raised.value.reason == "SecretUnusable"
