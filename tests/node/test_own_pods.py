"""A tenant's own Jobs and pods, written with no thought of Sublet, beside a tenant that has a queue."""

import json
from datetime import datetime

from sublet.adapters.cluster.kubernetes.names import SEAT
from tests.node.test_lending import lend

# It records its deadline and keeps working, so that only an eviction frees its core.
WORK = """
touch /shared/$HOSTNAME.began
until [ -e /shared/finish ]; do
    [ -s /pod/deadline ] && [ ! -e /shared/$HOSTNAME.due ] && cp /pod/deadline /shared/$HOSTNAME.due
    sleep 0.2
done
"""
HOLD_A_CORE = "touch /shared/$SUBLET_TASK.served; until [ -e /shared/enough ]; do sleep 0.2; done"


def job_spec(team, app, script, pods=1):
    template = team.script(app, script, restartPolicy="Never")
    return {"backoffLimit": 0, "parallelism": pods, "completions": pods, "template": template}


def ended(team, job):
    """Return the Job's status once it has ended."""

    def status():
        found = team.plane.admin.request("GET", f"/apis/batch/v1/namespaces/{team.namespace}/jobs/{job}")[
            "status"
        ]
        return {"Complete", "Failed"} & {each["type"] for each in found.get("conditions", ())} and found

    return team.until(status)


def share(team, owned):
    """The tenant `batch` reserves one core for its own pods, and `owner` has the others for its queue."""
    team.grid(cpu=owned + 1, grace="8s")
    team.tenant("owner", cpu=owned)
    team.tenant("batch", cpu=1, queue="external", submitters=[])
    team.deployment_pool("owner", tenant="owner")
    team.selector_pool("batch", tenant="batch")


def test_a_job_borrows_reads_its_deadline_is_evicted_and_completes_with_no_retry(team):
    share(team, owned=1)
    team.apply("batch/v1", "Job", "train", spec=job_spec(team, "train", WORK, pods=2))
    team.until(lambda: len(list(team.shared.glob("*.began"))) == 2)

    team.submit("owner", "urgent", "echo served")

    assert team.wait("owner", "urgent").result == "served\n"
    [eviction] = team.until(lambda: team.events("eviction", "batch"))
    [notice] = team.events("notice", "batch", state="served")
    [due] = team.shared.glob("*.due")
    assert due.stem == eviction["worker"] == notice["worker"]
    read, announced = map(datetime.fromisoformat, (due.read_text(), notice["deadline"]))
    assert abs((read - announced).total_seconds()) < 1
    assert team.time_of("eviction", eviction) >= announced

    (team.shared / "finish").touch()

    status = ended(team, "train")
    assert (status.get("succeeded"), status.get("failed", 0)) == (2, 0)
    assert len(list(team.shared.glob("*.began"))) == 3


def test_a_job_takes_its_reserved_core_back_from_a_borrowed_worker(team):
    lend(team, cores=1)
    team.selector_pool("batch", tenant="owner")

    team.apply("batch/v1", "Job", "report", spec=job_spec(team, "report", "true"))

    assert ended(team, "report").get("succeeded") == 1
    [eviction] = team.until(lambda: team.events("eviction", "borrower"))
    [notice] = team.events("notice", "borrower", state="served")
    assert (notice["worker"], notice["claimant"]) == (eviction["worker"], team.named("owner"))
    [pod] = team.pods("report")
    began = datetime.fromisoformat(pod["status"]["startTime"])
    assert began >= datetime.fromisoformat(notice["deadline"]).replace(microsecond=0)


def test_a_bare_pod_stays_in_the_reservation_while_a_cron_job_and_a_stateful_set_borrow(team):
    share(team, owned=1)
    team.bare_pod("notebook", WORK)
    team.until(lambda: team.running("notebook"))
    team.bare_pod("second", WORK)

    # A CronJob makes up for a run that it has missed, so this need not wait for the clock.
    yearly = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job_spec(team, "yearly", "true")}}
    team.apply("batch/v1", "CronJob", "yearly", spec=yearly)
    missed = json.dumps({"status": {"lastScheduleTime": "2024-06-01T00:00:00Z"}})
    team.kubectl("patch", "cronjob/yearly", "--subresource=status", "--type=merge", f"--patch={missed}")
    [pod] = team.until(
        lambda: [each for each in team.pods("yearly") if each["status"]["phase"] == "Succeeded"]
    )
    assert SEAT in pod["metadata"]["annotations"]

    store = {"selector": {"matchLabels": {"app": "store"}}, "template": team.script("store", WORK)}
    team.apply("apps/v1", "StatefulSet", "store", spec=store)
    team.until(lambda: team.running("store"))
    team.submit("owner", "urgent", HOLD_A_CORE)

    team.until(lambda: (team.shared / "urgent.served").exists() and team.gated("store") == {"store-0"})
    assert [each["worker"] for each in team.events("eviction", "batch")] == ["store-0"]
    (team.shared / "enough").touch()
    team.until(lambda: team.running("store"))
    assert (team.running("notebook"), team.gated("second")) == ({"notebook"}, {"second"})

    team.kubectl("delete", "pod", "notebook", "--wait=false")
    team.until(lambda: team.running("second"))
