import gzip

import pytest

from sublet.adapters.files.policy import read_policy
from sublet.adapters.files.tasks import read_tasks


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_policy_file_that_is_too_large_is_not_parsed(write, refusal, pack):
    path = write("p.yaml", pack(b"[" * (32 * 2**20 + 1)))
    assert refusal(read_policy, path) == ["p.yaml: The file holds more than 32 MiB. Split it."]


def test_a_thousand_tenants_may_share_their_terms_by_alias(write):
    head = "- {apiVersion: sublet.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: %s}\n"
    text = "kind: List\nterms: &terms {reserved: {cpu: 1}}\nitems:\n" + head % ("Grid", "main", "{}")
    text += "".join(head % ("Tenant", f"t{n}", "*terms") for n in range(1000))
    assert len(read_policy(write("p.yaml", text)).tenants) == 1000


def test_a_name_has_253_characters_at_most(write, refusal):
    assert read_tasks(write("t.csv", f"task,tenant\n{'t' * 253},a"), {})
    [line] = refusal(read_tasks, write("t.csv", f"task,tenant\n{'t' * 254},a"), {})
    assert "task should have at most 253 characters" in line
