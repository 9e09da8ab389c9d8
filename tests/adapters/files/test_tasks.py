import pytest

from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.tasks import read_tasks
from sublet.api.events import Placement


@pytest.fixture
def read(tmp_path):
    def read(text, **defaults):
        (path := tmp_path / "tasks").write_text(text)
        return read_tasks(path, {"tenant": "a"} | defaults)

    return read


@pytest.mark.parametrize(
    "text",
    [
        '{"task": "007", "payload": "a, \\"b\\"", "requests": {"cpu": 0.5}, "maxAttempts": 2, "job": null}',
        '# Today\n{"id": "007", "payload": "a, \\"b\\"", "cpu": "500m", "max_attempts": 2}\n\n',
        'task,payload,cpu,maxAttempts,job\n007,"a, ""b""",0.5,2,',
        'Today\r\n\r\nID;Payload;CPU;Max attempts;\r\n007;"a, ""b""";0,5;2;\r\n;;;;\r\n',
    ],
)
def test_each_spelling_gives_the_same_task(read, text):
    [task] = read(text, job="j", cpu=4, memory="1Ki")
    assert (task.task, task.tenant, task.job, task.payload, task.max_attempts) == (
        "007",
        "a",
        "j",
        'a, "b"',
        2,
    )
    assert task.requests == {"cpu": 0.5, "memory": 1024}


@pytest.mark.parametrize(
    "text",
    [
        '{"placement": {"count": 2, "exclusive": true, "drain_timeout": "1m"}}\n{"exclusive": false}',
        '{"count": 2, "exclusive": true, "drainTimeout": 60}\n{}',
        "Count;Exclusive;Drain timeout\n2;TRUE;1m\n1;FALSE;",
    ],
)
def test_a_placement_can_be_an_object_or_columns_and_options_fill_it_in(read, text):
    placed, ordinary = read(text)
    assert (placed.placement, ordinary.placement) == (
        Placement(count=2, exclusive=True, drain_timeout=60),
        None,
    )
    placed, _ = read(text, count=9, select="true")
    assert (placed.placement.count, placed.placement.select) == (2, "true")


def test_tasks_with_no_name_get_one_each(read):
    first, second = read('payload\n"echo 1\necho 2"\n# not a comment')
    assert (first.payload, second.payload) == ("echo 1\necho 2", "# not a comment")
    assert first.task != second.task


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('{"paylod": 1}', 1, 'Did you mean "payload"?'),
        ('{"placement": {"selct": "true"}}', 1, 'Did you mean "select"?'),
        ('{}\n{"priority": "high"}', 2, "priority should be a whole number"),
        ('{"task": "t"}\n{"task": "t"}', 2, "also on line 1"),
        ('[{"task": "t"}]', 1, "one JSON object a line"),
        ("task,command\n1,ls", 1, "goes in payload"),
        ("task,id\n1,2", 1, "task is given twice"),
        ("ls\npwd", 1, "no header"),
        ("payload\necho a,b", 2, "quotation marks"),
        ('payload\nok\n"echo a\nls', 3, "badly quoted"),
        (f"payload\n{'x' * 70_000}", 2, "65,536"),
        ("task,cpu\n1,2\nTotal,2", 3, "row of totals"),
        ("payload\n", None, "no tasks"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_problem_names_its_line(read, text, line, words):
    with pytest.raises(BadInputError) as caught:
        read(text)
    [problem] = caught.value.problems
    assert problem.line == line
    assert words in problem.message


def test_memory_in_thousandths_of_a_byte_is_refused(read):
    with pytest.raises(BadInputError, match="Write M or Mi"):
        read("task,memory\nt,500m")
