import pytest

from sublet.adapters.display.tables import table


def test_text_goes_left_and_numbers_go_right():
    assert table(["Name", "Cores", "Why"], [("a", 1200, ""), ("longer", None, "x")]).splitlines() == [
        "Name    Cores  Why",
        "a       1,200",
        "longer      ?  x",
    ]


def test_rules_follow_the_headings_and_divide_the_sections():
    text = table(["Name", "Mean\ndelay"], [("a", "1 s"), ("", "")], [("All", "2 s")], ruled=True, align="<>")

    assert text.splitlines() == [
        *("       Mean", "Name  delay", "-----------"),
        *("a       1 s", "", "-----------", "All     2 s"),
    ]


def test_a_table_with_no_rows_has_its_headings():
    assert table(["TASK", "STATE"], []) == "TASK  STATE"


@pytest.mark.parametrize("name", ["[bold]a[/bold]", "[/]", ":smile:", "\\[a]", "a long name " * 100 + "ends"])
@pytest.mark.parametrize("environment", [{"COLUMNS": "20"}, {"FORCE_COLOR": "1", "TERM": "dumb"}])
def test_a_value_is_never_wrapped_cut_or_read_as_markup(name, environment, monkeypatch):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)

    assert table(["N", "M"], [(name, 1)]).splitlines()[1:] == [f"{name}  1"]
