"""Lending idle cores and taking them back, with real workers, and with pods that cannot start."""

from datetime import datetime

from loadtest.stack.manifests import MISSING_IMAGE
from loadtest.stack.node import images

NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")
# A task that records its notice and keeps working, so that only an eviction frees its core.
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


def test_a_claimant_with_a_bad_image_costs_one_eviction_until_it_is_corrected(team):
    lend(team, cores=2)
    team.deployment_pool("owner", "owner", {"image": MISSING_IMAGE})

    for task in ("first", "second"):
        team.submit("owner", task, "touch /shared/$SUBLET_TASK.served; exec sleep 1000")

    unhealthy = team.until_condition("owner", "PodsHealthy", "False")
    assert unhealthy["reason"] in NOT_PULLED
    assert MISSING_IMAGE in unhealthy["message"]
    [warning, *_] = team.until(lambda: team.warnings("owner", NOT_PULLED))
    assert MISSING_IMAGE in warning["message"]
    # The second victim's deadline has long passed when its notice is withdrawn.
    team.until(lambda: team.events("notice", "borrower", state="withdrawn"))
    assert len(team.events("eviction", "borrower")) == 1

    team.kubectl("set", "image", "deployment/owner", f"worker={images.SUBLET}")

    team.until(lambda: len(list(team.shared.glob("*.served"))) == 2)
    team.until_condition("owner", "PodsHealthy", "True")
    assert len(team.events("eviction", "borrower")) == 2


def test_a_job_whose_image_cannot_be_pulled_runs_once_its_template_is_corrected(team):
    team.grid(cpu=1)
    team.tenant("alice", cpu=1)
    team.job_pool("jobs", "alice", {"image": MISSING_IMAGE})
    team.submit("alice", "patient", "true", max_attempts=1)
    assert team.until_condition("jobs", "PodsHealthy", "False")["reason"] in NOT_PULLED

    team.job_pool("jobs", "alice")

    assert team.attempts("alice", "patient") == ["succeeded"]
    team.until(lambda: not team.kubectl("get", "jobs", "--output=name"))
