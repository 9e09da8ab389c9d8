"""An Airflow DAG, which only the test's own Airflow imports. Each task's pod leaves a file of its name."""

import os

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG
from kubernetes.client import V1ResourceRequirements


def step(name, cores, annotations):
    return KubernetesPodOperator(
        task_id=name,
        namespace=os.environ["NAMESPACE"],
        image="worker",
        cmds=["touch", f"{os.environ['RESULTS']}/{name}"],
        labels={"app": "airflow"},
        container_resources=V1ResourceRequirements(requests={"cpu": str(cores)}),
        schedule_timeout_seconds=3600,
        # The stand-in kubelet runs a command only with this annotation, and serves no logs.
        annotations={"stack.sublet.dev/runs": "", **annotations},
        get_logs=False,
    )


with DAG("two_steps"):
    step("reserved", 1, {}) >> step("borrowed", 2, {"sublet.dev/preemptible": "true"})
