import random

import pytest

from sublet.api.selection import select_error

REFUSED = {
    " ": "is empty",
    "node.name ==": "not valid CEL",
    'node.name = "a"': "compare with ==",
    "node.name == db": "text goes in quotes",
    "node.zone == 1": 'cannot read "node.zone"',
    'node["name"] == "a"': "only node.name",
    "node.usage.cpuu < 1": 'node.usage["cpuu"]',
    "node.values.latency": "true or false",
    "node.labels.gpus > 2": "int(node.labels.x)",
    "node.usage.memory < 4Gi": "cores or bytes",
    'node.usage.memory < "4Gi"': "cores or bytes",
    'has(node.labels["db"])': '"db" in node.labels',
    "size(node.name) > 2 && node.values.latency < 5": "write 5.0",
    "size(node.values) == 0": "must name what it reads",
    'timestamp(0).getHours("UTC") == 0': 'no function "timestamp"',
    "node.labels.map(k, k + k) == []": 'no function "map"',
    "[1, 2].all(x, x > 0)": "only over node.labels",
    "node.labels.all(a, node.labels.all(b, a == b))": "may do so once",
    'node.labels.all(a, a.matches("x"))': "cannot use matches",
    'node.name.matches("(")': "unclosed group",
    'node.name.matches("(a{30}){30}")': "too large",
    'node.name.matches(r"\\pL")': "Unicode class",
    "node.name.matches(node.labels.x)": "one quoted pattern",
    " && ".join(['node.name.matches("a")'] * 3): "matches 2 times",
    "(" * 40 + "true" + ")" * 40: "nested too deeply",
    "!" * 300 + "true": "may have 200",
    f'node.name == "{"a" * 2000}"': "may have 1024",
    '"\ud800" == "\0"': "cannot contain",
}


@pytest.mark.parametrize(("select", "cause"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_bad_select_is_refused_with_its_cause(select, cause):
    assert cause in select_error(select)


def test_any_text_is_accepted_or_refused_in_one_line_and_nothing_is_printed(capfd):
    words = [
        *(
            "node",
            "node.labels",
            "node.values.x",
            "node.name",
            ".matches(",
            "has(",
            ".all(k,",
            " in ",
            "true",
        ),
        *('"a"', '"["', "r'\\'", "1", "1e999", "9" * 30, "&&", "==", "//", *"()[].,?:!+-/<\"'\\\n{`é\ud800"),
    ]
    dice = random.Random(1)
    faults = [select_error("".join(dice.choices(words, k=dice.randint(1, 7)))) for _ in range(3000)]

    assert None in faults
    assert [fault for fault in faults if fault and not (fault.isprintable() and fault.endswith("."))] == []
    assert capfd.readouterr() == ("", "")
