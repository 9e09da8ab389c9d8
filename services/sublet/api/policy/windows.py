"""The times of a schedule's window: either on a cron schedule, or once between two dates."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from sublet.api.policy.base import Spec
from sublet.api.policy.cron import Cron, TimeZone, window_at
from sublet.api.units import Duration, parse_time, parse_zone

Moment = Annotated[str, Field(max_length=64, examples=["2027-03-01T00:00:00Z"])]
RECURRING_OR_DATED = "needs either cron and duration, or from and until"


class TimeWindow(Spec):
    cron: Cron | None = None
    """When a recurring window opens, as a cron expression with five fields."""
    duration: Annotated[Duration, Field(ge=60)] | None = None
    """How long a recurring window stays open. The minimum is one minute."""
    from_: Moment | None = Field(None, alias="from")
    """In place of `cron`, when a window opens once, such as `2027-03-01T08:00:00Z`. A date means the start of
    that day."""
    until: Moment | None = None
    """In place of `duration`, when that window closes. A date means the start of that day."""
    time_zone: TimeZone = "UTC"
    """The time zone of `cron`, and of a `from` or `until` that has no offset, such as Europe/Paris."""

    @model_validator(mode="after")
    def _recurring_or_dated(self) -> Self:
        given = [each is not None for each in (self.cron, self.duration, self.from_, self.until)]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ValueError(RECURRING_OR_DATED)
        if (dates := self.dates) and dates[0] >= dates[1]:
            raise ValueError(f"until ({self.until}) is not after from ({self.from_})")
        return self

    @property
    def dates(self) -> tuple[float, float] | None:
        """When the window opens and closes, unless it recurs."""
        if self.from_ is None:
            return None
        zone = parse_zone(self.time_zone)
        return parse_time(self.from_, zone), parse_time(self.until, zone)

    def is_over(self, time: float) -> bool:
        return (dates := self.dates) is not None and dates[1] <= time

    def state_at(self, time: float) -> tuple[bool, float]:
        """Whether the window is open, and the next time at which that may change."""
        if dates := self.dates:
            return dates[0] <= time < dates[1], next((each for each in dates if each > time), math.inf)
        assert self.cron is not None and self.duration is not None
        return window_at(self.cron, self.time_zone, self.duration, time)
