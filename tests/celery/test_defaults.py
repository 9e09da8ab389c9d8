import subprocess
import sys

import pytest

PROGRAM = """
import celery, sublet.celery
app = celery.Celery()
@app.task
def task(): pass
sublet.celery.report(app, tenant="a")
{}
print(task.acks_late)
"""


@pytest.mark.parametrize(
    ("setting", "acks_late"),
    [
        ("", "True"),
        ("app.config_from_object({'CELERY_TIMEZONE': 'UTC'}, namespace='CELERY')", "True"),
        ("app.conf.task_acks_late = False", "False"),
        ("app.config_from_object({'CELERY_TASK_ACKS_LATE': False}, namespace='CELERY')", "False"),
        ("app.config_from_object({'CELERY_ACKS_LATE': False})", "False"),
    ],
)
def test_an_evicted_task_stays_in_the_queue_unless_the_application_says_otherwise(setting, acks_late):
    """In a process of its own, since `report` connects to Celery's global signals."""
    output = subprocess.check_output([sys.executable, "-c", PROGRAM.format(setting)], text=True)
    assert output.strip() == acks_late
