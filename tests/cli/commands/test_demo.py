import re
from pathlib import Path


def test_the_demo_tells_the_story_and_leaves_files_to_go_on_with(sublet):
    told = sublet("demo --save story --report story/page.html").stdout
    held = [" ".join(cores.split()) for cores in re.findall(r"^ *\d+:\d\d((?: +\d+){3})", told, re.M)]
    assert held[:2] == ["500 200 300", "600 0 400"]
    assert held[-2:] == ["525 150 325", "0 0 0"]
    assert re.search(r"([1-9]\d*) of \1 evicted tasks ran again", told)
    assert "<svg" in Path("story/page.html").read_text()
    assert "sublet simulate story/story.yaml story/story.csv" in told
    assert sublet("validate story/story.yaml").stdout == "Valid: 1 grid, 3 tenants, 3 pools.\n"
