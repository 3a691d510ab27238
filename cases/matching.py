"""The one place where a target is matched with the class that says what a script requires of it.

Every general script gets its store from here, and so need not know which store it has.
"""

from chaoskit import Case, Target

from .reference.target import Refstore
from .reference.under_test import ReferenceUnderTest
from .store_under_test import StoreUnderTest

_CLASSES: dict[type, type[StoreUnderTest]] = {Refstore: ReferenceUnderTest, Target: StoreUnderTest}


def class_for(target: type[Target]) -> type[StoreUnderTest]:
    """Goes by the target's nearest listed ancestor, so a subclass of a target is held to the same promises."""
    return next(_CLASSES[ancestor] for ancestor in target.__mro__ if ancestor in _CLASSES)


def under_test(case: Case, *, will_lose_power: bool = False) -> StoreUnderTest:
    """Makes the store of the case's target, for a `with` block. `Writer` explains `will_lose_power`."""
    return class_for(case.target)(case, will_lose_power=will_lose_power)
