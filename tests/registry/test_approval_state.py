import pytest

from diptych.registry.approval_state import ApprovalPolicy, ApprovalState
from diptych.registry.events import ApprovalEvent, PolicyEvent, RegisterEvent, TransitionEvent


class LogBuilder:
    """Builds a log's events in memory."""

    def __init__(self):
        self.events = []
        self.champion_event_number = 0

    @property
    def state(self):
        return ApprovalState(self.events)

    def append_event(self, event_type, user, **fields):
        self.events.append(event_type(number=len(self.events) + 1, user=user, **fields))

    def register_version(self, user, version, weights, appended_to=None):
        content = {"key": "", "digest": f"digest-{version}", "kind": "report", "classifier": None, "hashes": {}}
        self.append_event(RegisterEvent, user, version=version, weights=weights, appended_to=appended_to, **content)

    def request_policy(self, user, approvals, exempt_reindex=False):
        self.append_event(PolicyEvent, user, approvals=approvals, exempt_reindex=exempt_reindex, reason="")

    def approve_version(self, user, version, **overrides):
        fields = {"digest": f"digest-{version}", "champion_event_number": self.champion_event_number, **overrides}
        self.append_event(ApprovalEvent, user, version=version, champion=None, reason="", **fields)

    def set_champion(self, version, action="promote", override=False):
        fields = dict.fromkeys(("from_version", "alias_version", "gate_result_number"))
        fields |= {"digest": f"digest-{version}", "reason": "", "withdrawn_count": 0}
        self.append_event(TransitionEvent, "operator", action=action, to_version=version, override=override, **fields)
        self.champion_event_number = len(self.events)


@pytest.fixture
def log():
    """Version 1 is the champion, two approvals are required, and version 2 has new weights."""
    log = LogBuilder()
    log.register_version("trainer", 1, "old")
    log.set_champion(1)
    log.request_policy("admin", 2)
    log.register_version("trainer", 2, "new")
    return log


def test_only_distinct_other_users_count_for_this_digest_and_champion(log):
    for user in "TRAINER", "reviewer", "Reviewer":
        log.approve_version(user, 2)
    log.approve_version("admin", 2, digest="other")
    log.approve_version("admin", 2, champion_event_number=0)
    assert (log.state.get_status(2).approvers, log.state.get_status(2).missing) == (["reviewer"], 1)
    log.approve_version("admin", 2)
    log.set_champion(2)
    log.set_champion(1, "rollback")
    assert (log.state.violations, log.state.get_status(2).missing) == ([], 2)


def test_a_reindex_keeps_the_author_of_weights_that_are_not_in_production(log):
    log.register_version("scheduler", 3, "new")
    log.register_version("scheduler", 4, "old")
    assert log.state.get_status(3).authors == ["scheduler", "trainer"]
    assert (log.state.get_status(4).authors, log.state.get_status(4).required) == (["scheduler"], 2)


def test_an_append_keeps_the_authors_of_batches_that_were_never_in_production(log):
    log.register_version("curator", 3, "old", appended_to=1)
    log.register_version("scheduler", 4, "old", appended_to=3)
    assert log.state.get_status(4).authors == ["curator", "scheduler"]


@pytest.mark.parametrize("weaker", [ApprovalPolicy(0), ApprovalPolicy(1), ApprovalPolicy(3, exempt_reindex=True)])
def test_a_weaker_policy_requires_as_many_users_as_a_promotion(log, weaker):
    log.request_policy("auditor", *weaker)
    log.request_policy("admin", 2)
    for user in "trainer", "Trainer", "reviewer":
        log.request_policy(user, *weaker)
    assert log.state.policy == ApprovalPolicy(2)
    log.request_policy("admin", *weaker)
    assert (log.state.policy, log.state.policy_requests) == (weaker, {})


def test_the_reindex_exemption_covers_only_the_champions_weights_without_an_override(log):
    for user in "trainer", "reviewer", "admin":
        log.request_policy(user, 2, exempt_reindex=True)
    log.register_version("scheduler", 3, "old")
    log.register_version("scheduler", 4, "new")
    assert [log.state.get_status(version).required for version in (2, 3, 4)] == [2, 0, 2]
    assert log.state.get_status(3, override=True).required == 2


@pytest.mark.parametrize("action", ["promote", "rollback", "retire"])
def test_every_unapproved_transition_to_a_new_version_is_a_violation(log, action):
    log.set_champion(2, action, override=True)
    assert [violation.transition for violation in log.state.violations] == log.events[-1:]
    assert log.state.authorized_champions == {1}
