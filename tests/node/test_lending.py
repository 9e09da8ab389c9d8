"""Lending idle cores and taking them back, with real workers."""

from datetime import datetime

# It notes its notice and works on, so only an eviction frees its core.
STUBBORN = """
touch /shared/$SUBLET_TASK.started
until [ -e /shared/finish ]; do
    [ -s "$SUBLET_NOTICE_FILE" ] && touch /shared/$SUBLET_TASK.noticed
    sleep 0.2
done
echo "finished in attempt $SUBLET_ATTEMPT"
"""


def lend(team, cores):
    """The borrower has one core of its own, and runs a task on that and on each of the owner's."""
    team.grid(cpu=cores + 1)
    team.tenant("owner", cpu=cores)
    team.tenant("borrower", cpu=1)
    team.deployment_pool("borrower", tenant="borrower")
    tasks = [f"long-{number}" for number in range(cores + 1)]
    for task in tasks:
        team.submit("borrower", task, STUBBORN)
    team.until(lambda: len(list(team.shared.glob("*.started"))) == len(tasks))
    return tasks


def test_a_borrower_gets_a_notice_is_evicted_and_runs_its_task_again(team):
    tasks = lend(team, cores=1)
    team.deployment_pool("owner", tenant="owner")

    team.submit("owner", "urgent", "echo served")

    assert team.wait("owner", "urgent").result == "served\n"
    [eviction] = team.until(lambda: team.events("eviction", "borrower"))
    [notice] = team.events("notice", "borrower", state="served")
    [evicted] = eviction["tasks"]
    assert (notice["worker"], notice["claimant"]) == (eviction["worker"], team.named("owner"))
    assert team.time_of("eviction", eviction) >= datetime.fromisoformat(notice["deadline"])
    assert [file.stem for file in team.shared.glob("*.noticed")] == [evicted]
    assert eviction["worker"] not in [pod["metadata"]["name"] for pod in team.pods("borrower")]

    (team.shared / "finish").touch()

    [spared] = set(tasks) - {evicted}
    assert team.wait("borrower", evicted).result == "finished in attempt 2\n"
    assert team.attempts("borrower", evicted) == ["evicted", "succeeded"]
    assert team.attempts("borrower", spared) == ["succeeded"]
