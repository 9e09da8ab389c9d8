"""The printed commands run in a real shell. A function stands in for kubectl, and knows one stored value."""

import subprocess

import pytest

from sublet.migration.keda.secrets import commands_for
from tests.migration.objects import authentication, imported, kafka, redis, scaled, trigger

KUBECTL = """
kubectl() {
  if [ "$1" = get ]; then printf %s "$STORED"; return; fi
  for word; do
    case $word in --from-file=*) word=${word#*=}; echo "${word%%=*}=$(cat "${word#*=}")";; esac
  done
}
"""


def created_by(result, stored):
    script = KUBECTL + "\n".join(commands_for(result.secrets, "sublet:sublet"))
    environment = {"STORED": stored, "PATH": "/usr/bin:/bin"}
    run = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, check=True)
    return dict(line.split("=", 1) for line in run.stdout.splitlines())


def test_a_secret_with_sublet_s_keys_needs_only_the_label_and_the_role():
    keys = {key: key for key in ("sasl", "tls", "username", "password")}
    result = imported(scaled(kafka(auth="login")), authentication(**keys))
    assert result.policy[-1]["spec"]["sources"][0]["secretRef"] == {"name": "theirs"}
    assert list(commands_for(result.secrets, "ns:account")) == [
        "kubectl label -n default --overwrite secret theirs sublet.dev/source=true",
        "kubectl create -n default role sublet-theirs --verb=get --resource=secrets --resource-name=theirs",
        "kubectl create -n default rolebinding sublet-theirs --role=sublet-theirs "
        "--serviceaccount=ns:account",
    ]


def test_other_keys_are_copied_under_sublet_s_names():
    result = imported(scaled(kafka(auth="login", tls="enable")), authentication(ca="ca"))
    assert created_by(result, "PEM") == {"tls": "enable", "ca.crt": "PEM"}


def test_a_url_is_put_together_around_a_stored_address():
    result = imported(scaled(redis(auth="login", address="", databaseIndex=2)), authentication(address="a"))
    assert created_by(result, "redis:6379\n") == {"url": "redis://redis:6379/2"}


def test_users_text_stays_text_in_a_command():
    host = "$(echo run)'`echo run`"
    named = trigger("postgresql", "login", dbName=host, port="1", query="q", targetQueryValue="1")
    url = created_by(imported(scaled(named), authentication(host="h")), "db")["url"]
    assert url == "postgresql://db:1/%24%28echo%20run%29%27%60echo%20run%60"
    assert imported(scaled(redis(auth="login")), authentication(password=host)).policy == []


@pytest.mark.parametrize(
    ("stored", "vhost", "url"),
    [
        ("amqp://u:p%40@rabbit:5672/", "", "http://u:p%40@rabbit:15672/"),
        ("amqps://u:p@rabbit", "", "https://u:p@rabbit:15671"),
        ("http://u:p@rabbit:80/%2F", "", "http://u:p@rabbit:80/%2F"),
        ("amqp://u:p@rabbit:5672/shop?heartbeat=5", "", "http://u:p@rabbit:15672/shop"),
        ("amqp://u:p@rabbit:5672/shop", "/", "http://u:p@rabbit:15672"),
    ],
)
def test_a_stored_amqp_url_becomes_the_management_api_s(stored, vhost, url):
    given = trigger("rabbitmq", "login", queueName="q", vhostName=vhost)
    assert created_by(imported(scaled(given), authentication(host="host")), stored) == {"url": url}


@pytest.mark.parametrize(("stored", "scheme"), [("enable", "rediss://"), ("disable", "redis://")])
def test_a_stored_switch_chooses_the_scheme(stored, scheme):
    result = imported(scaled(redis(auth="login")), authentication(tls="tls"))
    assert created_by(result, stored)["url"].startswith(scheme)
