"""The parts of an HTML page that hold the charts."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from sublet.adapters.display.charts import TenantTimeline, bands_of, draw

# Charts compare best on one scale, unless that flattens the smallest tenant by more than this.
_WIDEST_SHARED_SCALE = 3
_MOST_WIDE_CHARTS = 6


def style() -> str:
    return files("sublet.adapters.display").joinpath("style.css").read_text(encoding="utf-8")


def plots(tenants: Sequence[TenantTimeline], duration_s: float, start: float | None = None) -> str:
    """A legend, and a chart for each tenant."""
    layout = "wide" if len(tenants) <= _MOST_WIDE_CHARTS else "tiled"
    charts = "\n".join(_charts(tenants, duration_s, start))
    return f'{_file("legend.html")}<div class="charts {layout}">\n{charts}\n</div>'


def _file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _charts(tenants: Sequence[TenantTimeline], duration_s: float, start: float | None) -> Iterator[str]:
    all_bands = [bands_of(tenant, duration_s) for tenant in tenants]
    scales = [max(*bands.tops, 1) for bands in all_bands]
    if scales and max(scales) <= _WIDEST_SHARED_SCALE * min(scales):
        scales = [max(scales)] * len(scales)
    for tenant, bands, most_cores in zip(tenants, all_bands, scales, strict=True):
        yield (
            f"<figure><figcaption><h3>{escape(tenant.name)}</h3> {_caption(tenant)}</figcaption>"
            f"{draw(tenant, bands, duration_s, most_cores, start)}</figure>"
        )


def _caption(tenant: TenantTimeline) -> str:
    reserved = sorted({cores for _, cores in tenant.reserved}) or [0]
    least = f"{reserved[0]:,.10g} to " if len(reserved) > 1 else ""
    facts = [
        f"reserves {least}{count_of(reserved[-1], 'core')}",
        f"peak {max((cores for _, cores in tenant.cores), default=0):,.10g}",
    ]
    for noun, marks in (("notice", tenant.notices), ("eviction", tenant.evictions)):
        if total := sum(count for _, count in marks):
            facts.append(count_of(total, noun))
    return " &middot; ".join(f"<span>{fact}</span>" for fact in facts)


def count_of(amount: float, noun: str) -> str:
    return f"{amount:,.10g} {noun}{'s' * (amount != 1)}"
