"""A Celery worker with one slot."""

import sys


def celery_worker(application: str) -> list[str]:
    """The command, for a `Server` or for a pod that the stand-in kubelet runs."""
    return [
        sys.executable,
        "-m",
        "celery",
        "-A",
        application,
        "worker",
        "--concurrency=1",
        "--without-mingle",
    ]
