"""Reports a Celery application's tasks: `sublet.celery.report(app, tenant="a")`.

`reporter` turns Celery's signals into task events, `relay` passes those of a prefork child to the main
process, and `outbox` sends them to the gateway.
"""

from sublet.celery.reporter import report

__all__ = ["report"]
