"""The example policy for a laptop."""

from tests.repository import ROOT

POLICY = ROOT / "k8s/examples/laptop.yaml"


def changed_policy(folder, old, new):
    (path := folder / "policy.yaml").write_text(POLICY.read_text().replace(old, new))
    return f"--policy={path}"
