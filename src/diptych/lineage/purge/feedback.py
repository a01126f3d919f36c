"""Erasing withdrawn records from the feedback that search services have stored."""

from collections.abc import Iterator
from functools import partial

from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.inventory import Inventory
from diptych.lineage.usages import list_feedback_stores


def plan_feedback_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for each feedback store with a judgment or a query of a withdrawn record."""
    withdrawals = inventory.matcher.withdrawals
    for name in inventory.states:
        with collect_error(inventory.errors, f"the feedback locations of {name}"):
            for store in list_feedback_stores(name):
                target = f"{name} in {store.location}"
                with collect_error(inventory.errors, f"the feedback on {target}"):
                    if withdrawal_numbers := store.find_withdrawn(withdrawals):
                        yield Erasure(
                            "feedback", target, withdrawal_numbers, partial(store.erase_withdrawn, withdrawals)
                        )
