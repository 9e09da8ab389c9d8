"""A source's Secret, from the first finding to none, by following the doctor's fixes."""

import json
import re

from loadtest.stack.servers.http import threaded_http_stand_in


def test_the_fixes_for_a_missing_role_and_label_work_and_nothing_is_sent_before_them(team):
    paths = []

    def answer(path, body):
        paths.append(path)
        result = {"resultType": "vector", "result": [{"metric": {}, "value": [0, "3"]}]}
        return json.dumps({"status": "success", "data": result}).encode()

    with threaded_http_stand_in(answer) as port:
        source = {
            "prometheus": {"url": f"http://127.0.0.1:{port}", "waiting": "q"},
            "secretRef": {"name": "db"},
        }
        secret = team.object("v1", "Secret", "db", stringData={"token": "t"})
        secret["metadata"]["labels"] = {"sublet.dev/source": "true"}
        team.set_up(secret, pool={"sources": [source]})
        team.expect("error SecretNotGranted", "ServiceAccount sublet/sublet:")
        [finding] = team.findings()

        team.plane.kubectl("-n", team.namespace, "label", "secret", "db", "sublet.dev/source-")
        for command in re.findall("`kubectl (.*?)`", finding.fix):
            team.plane.kubectl(*command.split())
        team.expect("error SourceUnreadable", "has no Secret db with the label sublet.dev/source")
        assert paths == []

        team.plane.kubectl("-n", team.namespace, "label", "secret", "db", "sublet.dev/source=true")
        team.expect("")
        assert paths
