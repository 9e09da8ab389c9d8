"""Some of the worlds of `python -m loadtest.sharing`, with a recount of the scaler after each step."""

from collections import Counter

import pytest

from loadtest.sharing.trial import try_world
from sublet.controllers.scaler.service import Scaler
from tests.controllers.scaler.recount import RecountedScaler


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_sharing_holds_in_random_worlds():
    results = [try_world(seed, RecountedScaler) for seed in range(24)]
    assert [str(each) for each in results if each.kind] == []
    exercised = sum((each.exercised for each in results), Counter())
    assert all(
        exercised[each] for each in ("evictions for a team", "evictions for a department", "edits: move")
    )


def test_a_scaler_that_stops_deciding_fails_its_world():
    class StuckScaler(Scaler):
        def step(self, inputs, now):
            return super().step(inputs, now)[:0]

    assert try_world(0, StuckScaler).kind in ("wait", "overdue")


def test_a_scaler_that_never_settles_fails_its_world():
    class RestlessScaler(Scaler):
        def next_deadline(self):
            return 0

    assert try_world(0, RestlessScaler).kind == "loop"


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(125, id="borrowers with no other place sit on the only node that suits another"),
        pytest.param(165, id="a share that no node has room for is kept from another team"),
        pytest.param(324, id="a department's claim moves a team's new worker, which takes the room back"),
        pytest.param(327, id="a department claims the room of its own worker that is leaving"),
        pytest.param(444, id="a lend limit, and nodes that no pool selects"),
        pytest.param(454, id="a claimant with a short grace needs another claimant's victim"),
        pytest.param(468, id="reserved workers collide in memory, which nobody reserves"),
        pytest.param(510, id="a borrower would move a worker that its department reserves"),
        pytest.param(585, id="a team that has had its turn claims the room back for its department"),
        pytest.param(651, id="the worker that is to make way has an endless task"),
        pytest.param(906, id="a team's second pool takes over the reservation that the first waited for"),
        pytest.param(963, id="a lend limit withholds the rest of a department's reservation"),
        pytest.param(1236, id="a new worker's flavor would lose the tie that its pool has won"),
        pytest.param(636, id="a share that no node has room for keeps a sibling's second pool at zero"),
        pytest.param(735, id="a sibling that has had its turn books the same room for its department"),
        pytest.param(971, id="a borrower's share is of a flavor where it has no place"),
        pytest.param(1207, id="a turn would leave a department room to evict the borrower again"),
        pytest.param(1407, id="an edit shortens the grace of a team that waits"),
        pytest.param(1424, id="a share passes on each time before its room is free"),
        pytest.param(1828, id="a move for a department would cost it another worker"),
        pytest.param(1872, id="an outsider claims while a department's room passes to a bigger worker"),
        pytest.param(1883, id="a department's room passes to a pool that starves"),
        pytest.param(1919, id="a share that is only borrowed would be claimed for a department"),
        pytest.param(1930, id="the marked worker that a pool waits for is reprieved each time"),
        pytest.param(2085, id="the worker in the way is always marked for another when it finishes"),
        pytest.param(2106, id="a worker is kept because it takes a task as it is removed"),
        pytest.param(2207, id="a turn would keep room empty while a department waits"),
        pytest.param(2274, id="a pool has its turn while it lends its room"),
        pytest.param(2531, id="a worker of the team's other pool is kept as it is removed"),
        pytest.param(623, id="room is lent in the moment in which the awaited worker finishes"),
        pytest.param(3783, id="two borrowers wait for the same node"),
        pytest.param(1679, id="a department's claim waits for moves"),
        pytest.param(3171, id="a turn needs two of a department's workers, and one finishes first"),
        pytest.param(3508, id="two removals together leave room for a department's claim"),
        pytest.param(3204, id="a seat in another flavor takes the place of one of two claims"),
        pytest.param(4519, id="room would be lent during a turn between a team's equal pools"),
        pytest.param(4946, id="a sibling holds a share's flavor, and the department could claim another"),
        pytest.param(881, id="a move would displace a worker that only its team's other pool makes borrowed"),
        pytest.param(4371, id="a department would claim the room that a starving pool's turn has freed"),
        pytest.param(4632, id="a loan that waits for an endless task has a starving pool's room"),
        pytest.param(4674, id="a turn needs a sibling's worker and an outsider's, which finishes last"),
        pytest.param(4791, id="a department's share counts on cores that a team's turn has yet to free"),
        pytest.param(3542, id="a reserved worker would move before its place is free"),
        pytest.param(3679, id="a team's small pool has every turn of its big one"),
        pytest.param(3828, id="a department's share has no place in one flavor, and it could claim another"),
        pytest.param(3848, id="a team that reserves no GPU and its department's GPU worker need one core"),
        pytest.param(929, id="a marked worker's endless task makes another look reserved"),
        pytest.param(1743, id="a department that borrows for good would never claim its worker back"),
        pytest.param(2503, id="a sibling's GPU worker would claim the room of a starving pool's turn"),
        pytest.param(2715, id="a worker that is moved with no place would claim one hours later"),
        pytest.param(178, id="a crowded-out team's first worker changes the shares"),
        pytest.param(709, id="a crowded-out team's first worker would be moved before it has run"),
        pytest.param(1268, id="two pools lose their shares whenever they have workers"),
        pytest.param(4275, id="a lower floor of one resource would make a borrowed core look reserved"),
        pytest.param(2954, id="a department with only a total limits a flavor that its teams reserve"),
        pytest.param(234, id="two teams want the one GPU that neither reserves"),
        pytest.param(461, id="workers would move to the room that a starving pool is about to take"),
        pytest.param(1019, id="a team reserves GPUs of any flavor, and another team's flavor is short"),
        pytest.param(2696, id="a worker would go in place of a marked one, and leave its department a claim"),
        pytest.param(3419, id="a loan keeps free room from a reserved worker that a shortage left no share"),
        pytest.param(4015, id="a worker in a lent flavor costs its Pool the share that it waits for"),
    ],
)
def test_sharing_holds_in_a_hard_world(seed):
    result = try_world(seed)
    assert result.kind is None, result
