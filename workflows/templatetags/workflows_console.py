"""How the console's templates show times, numbers and names."""

from datetime import datetime, timedelta

from django import template
from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

register = template.Library()


@register.filter
def number(value: int) -> str:
    return formats.number_format(value, force_grouping=True)


@register.filter
def span(seconds: float) -> str:
    whole = round(abs(seconds))
    if whole < 60:
        return ngettext("%d\xa0second", "%d\xa0seconds", whole) % whole
    start = datetime(2001, 1, 1)
    return timesince(start, start + timedelta(seconds=whole), depth=1)


@register.filter
def exact(when: datetime) -> str:
    local = timezone.localtime(when) if timezone.is_aware(when) else when
    return f"{formats.date_format(local)}, {formats.time_format(local, 'H:i:s')}"


@register.filter
def moment(when: datetime) -> str:
    """How long ago or ahead, with the exact time on hover."""
    ahead = (when - timezone.now()).total_seconds()
    words = (_("in %s") if ahead > 0 else _("%s ago")) % span(ahead)
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', when.isoformat(), exact(when), words
    )


@register.filter
def class_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]
