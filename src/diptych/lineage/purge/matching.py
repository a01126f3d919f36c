"""Which datasets contain withdrawn records, and which images and texts belong to them."""

from dataclasses import dataclass, field

from diptych.data.snapshot import Snapshot
from diptych.registry.withdrawals import WithdrawalLog


@dataclass
class WithdrawalMatch:
    """The withdrawn records of one dataset. Withdrawals are given by their entry number in the withdrawal log."""

    record_ids: set[str] = field(default_factory=set)
    withdrawal_numbers: set[int] = field(default_factory=set)
    fitted_withdrawals: set[int] = field(default_factory=set)
    """The withdrawals with a record in the train or val split."""
    tested_withdrawals: set[int] = field(default_factory=set)
    """The withdrawals with a record in the test split."""


class WithdrawalMatcher:
    """Matches snapshots against the withdrawal log, and collects the content hashes of their records."""

    def __init__(self, withdrawals: WithdrawalLog) -> None:
        self.withdrawals = withdrawals
        self.by_dataset: dict[tuple[str, str], WithdrawalMatch] = {}
        """Keyed by model name and dataset digest."""
        self.withdrawn_images: set[str] = set()
        self.retained_images: set[str] = set()
        """The image hashes of the records that are not withdrawn. A shared image is in `withdrawn_images` too."""
        self.retained_texts: set[str] = set()

    @property
    def all_withdrawal_numbers(self) -> set[int]:
        return {event.number for event in self.withdrawals.events}

    @property
    def erasable_images(self) -> set[str]:
        """The hashes of the images that only withdrawn records have."""
        return self.withdrawn_images - self.retained_images

    def get_by_digest(self, dataset_digest: str) -> list[WithdrawalMatch]:
        """Return a dataset's match in each model that used it."""
        return [match for (_, digest), match in self.by_dataset.items() if digest == dataset_digest]

    def add_snapshot(self, name: str, snapshot: Snapshot) -> WithdrawalMatch:
        """Match a snapshot of the model `name` against every withdrawal."""
        frame = snapshot.frame
        match = WithdrawalMatch()
        for event in self.withdrawals.events:
            if record_ids := self.withdrawals.match_event(event, name, snapshot):
                splits = set(frame["split"][frame["id"].isin(record_ids)])
                match.record_ids |= record_ids
                match.withdrawal_numbers.add(event.number)
                if splits - {"test"}:
                    match.fitted_withdrawals.add(event.number)
                if "test" in splits:
                    match.tested_withdrawals.add(event.number)
        is_withdrawn = frame["id"].isin(match.record_ids)
        self.withdrawn_images.update(*frame["image_sha256s"][is_withdrawn])
        self.retained_images.update(*frame["image_sha256s"][~is_withdrawn])
        self.retained_texts.update(frame["text_sha256"][~is_withdrawn])
        self.by_dataset[name, snapshot.digest] = match
        return match
