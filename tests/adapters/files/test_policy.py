import pytest
import yaml

from sublet.adapters.files.policy import read_policy
from sublet.api.policy import Conflict

POLICY = """\
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: main}
spec: {capacity: {cpu: 10}, grace: 3m}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: app-b}
spec:
  reserved:
    cpu: 4
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: small}
spec:
  tenant: app-b
  targetRef: {name: worker}
"""
GRID, TENANT, POOL = POLICY.split("---\n")


def test_files_make_up_one_policy(write):
    policy = read_policy(write("a.yaml", f"---\n{POOL}---\n# nothing\n---\n{GRID}"), write("b.yaml", TENANT))
    assert policy == read_policy(write("p.yaml", POLICY))
    assert policy.tenant_named["app-b"].spec.reserved == {"cpu": 4}


def test_a_list_from_kubectl_is_a_policy(write):
    items = list(yaml.safe_load_all(POLICY))
    items[0]["metadata"] |= {"uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    listed = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items})
    assert read_policy(write("list.yaml", listed)) == read_policy(write("p.yaml", POLICY))


def test_an_item_of_a_list_has_its_own_line(write, refusal):
    listed = "kind: List\nitems:\n- apiVersion: sublet.dev/v1alpha1\n  kind: Tenant\n  metadata: {name: A}\n"
    [line] = refusal(read_policy, write("p.yaml", listed))
    assert line.startswith("p.yaml:5: Tenant A: metadata.name should")


@pytest.mark.parametrize(
    "other",
    [
        "apiVersion: apps/v1\nkind: Deployment",
        "apiVersion: v1\nkind: Pod",
        "apiVersion: minio.min.io/v2\nkind: Tenant",
    ],
)
def test_objects_of_others_are_skipped(write, other):
    assert read_policy(write("a.yaml", f"{POLICY}---\n{other}")) == read_policy(write("p.yaml", POLICY))


def test_anchors_and_merges_work(write):
    shared = GRID.replace(
        "{capacity: {cpu: 10}, grace: 3m}", "{<<: {grace: &g 1m, killAfter: 9}, killAfter: *g}"
    )
    [grid] = read_policy(write("p.yaml", shared)).grids
    assert (grid.spec.grace, grid.spec.kill_after) == (60, 60)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "reserved",
            "reserverd",
            '10: Tenant app-b: spec.reserverd is not a field. Did you mean "reserved"?',
        ),
        ("tenant:", "tennant:", '17: Pool small: spec.tennant is not a field. Did you mean "tenant"?'),
        ("  tenant: app-b\n", "", "16: Pool small: spec.tenant is missing."),
        ("cpu: 4", "cpu: -4", "11: Tenant app-b: spec.reserved.cpu: -4 is negative."),
        ("cpu: 4", "cpu: .nan", "11: Tenant app-b: spec.reserved.cpu: NaN is not a quantity"),
        ("cpu: 4", "cpu:", "11: Tenant app-b: spec.reserved.cpu: null is not a quantity"),
        ("cpu: 4", "cpus: 4", "10: Tenant app-b: spec.reserved: 'cpus' is not a resource"),
        ("cpu: 4", "cpu: 11", "11: Tenant app-b: spec.reserved.cpu: brings the reservations to 11"),
        ("cpu: 4", "cpu: 4\n    cpu: 5", "12: spec.reserved.cpu is already set on line 11."),
        ("cpu: 10", "cpu: 1,000", "4: Grid main: spec.capacity.000: null is not a quantity"),
        ("3m", "1:30", '4: Grid main: spec.grace: "1:30" is not a duration'),
        ("name: main", "name: 2026", "3: Grid: metadata.name should be a string, so put 2026 in quotes."),
        ("tenant: app-b", "tenant: app-c", "17: Pool small: spec.tenant: there is no Tenant named app-c."),
        ("kind: Tenant", "kind: Tennant", '7: kind "Tennant" is not one of'),
        ("kind: Tenant", "Kind: Tenant", '7: Kind is not a field. Did you mean "kind"?'),
        ("v1alpha1", "v1", '1: Grid main: apiVersion should be "sublet.dev/v1alpha1", not "sublet.dev/v1".'),
        ("sublet.dev", "subelt.dev", "1: Grid main: apiVersion should be"),
        ("sublet.dev/v1alpha1", "v1", "1: Grid main: apiVersion should be"),
        ("---\n", "", "5: apiVersion is already set on line 1. Is a --- missing"),
        ("    cpu", "\tcpu", "11: YAML does not allow a tab here."),
        ("{name: main}", "{name: main", "4: This is not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(write, refusal, right, wrong, message):
    [line] = refusal(read_policy, write("p.yaml", POLICY.replace(right, wrong, 1)))
    assert line.startswith(f"p.yaml:{message}")


def test_the_later_of_two_objects_with_one_name_is_located(write, refusal):
    [line] = refusal(read_policy, write("a.yaml", POLICY), write("b.yaml", TENANT))
    assert line.startswith("b.yaml:3: Tenant app-b: metadata.name: another Tenant")


def test_problems_of_all_files_come_at_once(write, refusal):
    lines = refusal(read_policy, write("a.yaml", POLICY.replace("spec", "spek")), write("b.yaml", ""))
    assert [line.split(": ")[0] for line in lines] == ["a.yaml:4", "a.yaml:9", "a.yaml:16", "b.yaml"]


def test_a_flood_of_problems_is_cut_short(write, refusal):
    lines = refusal(read_policy, write("p.yaml", "just text\n---\n" * 100))
    assert lines[20:] == ["p.yaml: More problems follow these 20."]


def test_a_command_can_add_its_own_demands(write, refusal):
    def needs_requests(policy):
        return [Conflict(pool, ("spec", "worker", "requests"), "is needed offline") for pool in policy.pools]

    lines = refusal(read_policy, write("p.yaml", POLICY), check=needs_requests)
    assert lines == ["p.yaml:16: Pool small: spec.worker.requests: is needed offline."]


def laughs(template):
    return "l0: &l0 {a: b}\n" + "".join(
        f"l{n + 1}: &l{n + 1} {template % ', '.join([f'*l{n}'] * 9)}\n" for n in range(12)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(laughs("[%s]"), "Aliases repeat", id="alias bomb"),
        pytest.param(laughs("{<<: [%s]}"), "Aliases repeat", id="merge bomb"),
        pytest.param("a: &a [*a]", "nested too deeply", id="cycle"),
        pytest.param("- " * 5000, "nested too deeply", id="nesting"),
        pytest.param("a: {{ .Values.a }}", "render it first", id="template"),
        pytest.param("a: \x1b", "control character", id="escape"),
        pytest.param("# only a comment", "no sublet.dev/v1alpha1 object", id="nothing"),
    ],
)
def test_yaml_that_holds_no_policy_is_refused(write, refusal, text, words):
    [line] = refusal(read_policy, write("p.yaml", text))
    assert words in line
