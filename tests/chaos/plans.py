"""What is to happen to each record. The seed and the record's number decide all of it."""

import random

from workflows import Rate

PARCELS = 3
BOOKINGS_AT_ONCE = 5
BOOKING_TIME_LIMIT = 0.6
NOTICES = Rate(12, 0.5)

# How the service treats a record's requests for one operation, in order. Later ones succeed.
PAYMENTS = {
    (): 60,
    ("error",): 5,
    ("busy",): 4,
    ("timeout",): 3,
    ("reset",): 4,
    ("timeout", "busy"): 2,
    ("reset", "error", "error"): 4,
    ("error", "error", "error"): 2,
    ("declined",): 4,
    ("interrupted",): 8,
    ("interrupted, then reset",): 2,
}
REFUNDS = {(): 12, ("error",): 2, ("busy",): 1, ("reset",): 2, ("error", "reset", "error"): 2}
DONATIONS = {
    (): 12,
    ("error",): 1,
    ("reset",): 1,
    ("interrupted",): 3,
    ("interrupted, then reset",): 1,
}
ERRANDS = {(): 16, ("error",): 1, ("busy",): 1, ("reset",): 1}


def plan_for(seed, number, steps_only=False):
    chance = random.Random(f"{seed}/{number}")

    def pick(weights):
        return chance.choices(list(weights), list(weights.values()))[0]

    def seconds(longest):
        return round(chance.uniform(0, longest), 3)

    workflow = "Payout" if steps_only else pick({"Order": 11, "Booking": 4, "Donation": 5})
    return {
        "workflow": workflow,
        # Its steps tell the service where they are, so that a fault can strike just there.
        "watched": chance.random() < 0.3,
        "failing_attempts": pick({0: 30, 1: 3, 2: 1, 3: 1}),
        "charge": pick(DONATIONS if workflow == "Donation" else PAYMENTS),
        "refund": pick(REFUNDS),
        "ask": pick(ERRANDS),
        "notify": pick(ERRANDS),
        # The commit that would apply the charge's result fails this many times.
        "failing_commits": pick({0: 20, 1: 3, 3: 1}),
        "unroutable": chance.random() < 0.08,
        "polls": pick({1: 8, 2: 6, 3: 3, 9: 1}),
        # Seconds that the approver takes. The longest race the timeout, or lose to it.
        "approval": pick({None: 14, seconds(0.7): 5, 1 + seconds(0.5): 1}),
        "webhook": pick({"early": 8, "prompt": 10, "late": 1}),
        "twice": chance.random() < 0.3,
        "notes": [seconds(1) for _ in range(pick({0: 8, 1: 1, 2: 1}))],
        "abandon_after": pick({None: 24, seconds(0.8): 1}),
        "on_failure": pick({"retry": 6, "abandon": 2, "resubmit": 1, "leave": 1}),
    }
