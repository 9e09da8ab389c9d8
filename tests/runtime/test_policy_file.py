import asyncio
import logging

from sublet.runtime.policy_file import PolicyFile
from tests.runtime.virtual_time import clock, in_virtual_time

GRID = "apiVersion: sublet.dev/v1alpha1\nkind: Grid\nmetadata: {name: main}\nspec: {grace: %s}\n"


@in_virtual_time
async def test_an_invalid_edit_is_reported_and_the_next_valid_one_takes_effect(tmp_path, caplog):
    (path := tmp_path / "policy.yaml").write_text(GRID % "1m")
    file, changes = PolicyFile(path, clock), asyncio.Queue()
    watching = asyncio.create_task(file.watch(changes.put_nowait, logging.getLogger()))

    path.write_text(GRID % "soon")
    await asyncio.sleep(2)
    assert "policy.yaml:4" in caplog.text
    assert (file.policy.grids[0].spec.grace, changes.empty()) == (60, True)

    path.write_text(GRID % "2m")
    assert (await changes.get()).grids[0].spec.grace == 120
    watching.cancel()
