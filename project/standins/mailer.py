"""A mail service that delivers to nobody, and bounces addresses in the domain `.invalid`."""

from project.standins.models import Call, LedgerEntry


class Bounced(Exception):
    pass


def send(to: str, about: str, *, key: str) -> None:
    subject = f"{about} to {to}"[:254]
    Call.receive("mail", subject, key)
    if to.lower().endswith(".invalid"):
        raise Bounced(f"550 No such mailbox: {to}")
    LedgerEntry.once("mail", subject, key)
