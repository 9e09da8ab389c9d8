"""The image and the chart, under a real kubelet."""


def test_a_task_runs_on_a_worker_that_sublet_starts(team):
    team.grid(cpu=2)
    team.tenant("alice", cpu=1)
    team.deployment_pool("alice", tenant="alice")

    team.submit("alice", "greet", 'echo "hello from $(cat /etc/hostname)"')
    ended = team.wait("alice", "greet")

    [worker] = team.pods("alice")
    assert (ended.outcome, ended.result) == ("succeeded", f"hello from {worker['metadata']['name']}\n")
    assert worker["status"]["containerStatuses"][0]["containerID"].startswith("containerd://")
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in team.release.pods()]
    assert restarts == [0, 0]
