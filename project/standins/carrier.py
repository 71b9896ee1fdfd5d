"""A parcel carrier that is strict about postcodes."""

import re

from project.standins.models import Call, LedgerEntry


class AddressRejected(Exception):
    pass


def ship(postcode: str, *, subject: str, key: str) -> str:
    Call.receive("parcel", subject, key)
    if not re.fullmatch(r"[0-9]{5}", postcode):
        raise AddressRejected(f"Cannot deliver {subject}: postcode {postcode} is not five digits")
    return LedgerEntry.once("parcel", subject, key)
