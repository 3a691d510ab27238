"""Which changes to lose at one moment, with the choices that are likeliest to show a bug first.

explore.py draws on this for the search stage. A choice need not list the consequences of what it loses.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from chaoskit.crash.unsynced import Change, Part, Unsynced

# A moment with more combinations than this is sampled without end, and never counts as completely checked.
MAX_ENUMERATED = 4096
Choice = Sequence[Change]


def choices(unsynced: Unsynced, seed: str) -> Iterator[Choice]:
    """Yields sets of changes to lose. It ends only when every state has been given, some of them more than once."""
    yield from _systematic(unsynced)
    yield from _at_random(independent_sequences(unsynced), random.Random(seed))


def independent_sequences(unsynced: Unsynced) -> list[Sequence[Change]]:
    """Splits the changes into sequences of which some prefix survives, whatever happens to the others.

    The persistence model's sequences come first. The versions of each block are one more, as are each file's sizes.
    """
    versions: dict[tuple[int, int | None], list[Change]] = {}
    for change in unsynced.changes:
        if not change.is_metadata:
            block_offset = change.number if change.part is Part.BLOCK else None
            versions.setdefault((change.op.node, block_offset), []).append(change)
    return [*unsynced.ordered_sequences, *versions.values()]


def _systematic(unsynced: Unsynced) -> Iterator[Choice]:
    """Yields the losses that are known to show bugs: whole kinds of change, then a little, then all but a little."""
    changes = unsynced.changes
    data = [change for change in changes if not change.is_metadata]
    yield []
    yield changes
    yield data
    yield unsynced.metadata
    blocks = [change for change in data if change.part is Part.BLOCK]
    yield blocks

    operations = _from_both_ends([list(own) for _, own in itertools.groupby(changes, lambda change: change.index)])
    singles = _from_both_ends([[change] for change in changes])

    data_of_one_file = ([change for change in own if not change.is_metadata] for own in unsynced.by_file.values())
    one_operation = iter(operations)
    from_one_operation_on = ([change for change in changes if change.index >= own[0].index] for own in operations)
    # A change that is no block gives an empty choice. Leaving those out would shift the interleaving, and so change
    # which states a budget reaches.
    one_block = ([change] if change.part is Part.BLOCK else [] for [change] in singles)
    from_one_size_on = (_sizes_from(unsynced, change) for [change] in singles if change.part is Part.SIZE)
    data_and_one_name = ([*data, change] for [change] in singles if change.is_metadata)
    yield from _interleaved(
        data_of_one_file, one_operation, from_one_operation_on, one_block, from_one_size_on, data_and_one_name
    )

    all_but_one_operation = (_without(changes, own) for own in operations)
    data_but_one_operation = (_without(data, own) for own in operations)
    all_blocks_but_one = (_without(blocks, [change]) for [change] in singles if change.part is Part.BLOCK)
    yield from _interleaved(all_but_one_operation, data_but_one_operation, all_blocks_but_one)


def _from_both_ends(groups: list[list[Change]]) -> list[list[Change]]:
    """Reorders to last, first, last but one, second, and so on. The newest and the oldest matter most often."""
    pairs = zip(reversed(groups), groups, strict=True)
    return list(itertools.islice(itertools.chain.from_iterable(pairs), len(groups)))


def _interleaved(*sources: Iterator[Choice]) -> Iterator[Choice]:
    """Takes one choice from each source in turn, until all have run out."""
    for one_of_each in itertools.zip_longest(*sources):
        yield from (choice for choice in one_of_each if choice is not None)


def _without(changes: Sequence[Change], surviving: Sequence[Change]) -> Choice:
    spared = set(surviving)
    return [change for change in changes if change not in spared]


def _sizes_from(unsynced: Unsynced, size: Change) -> Choice:
    """Returns this change of a file's size and all its later ones, whose loss leaves the file as short as before."""
    sizes = [change for change in unsynced.by_file[size.op.node] if change.part is Part.SIZE]
    return sizes[sizes.index(size) :]


def _at_random(sequences: list[Sequence[Change]], chance: random.Random) -> Iterator[Choice]:
    """Lets a prefix of each sequence survive: in every combination if there are few, and else in endless samples."""
    possible_lengths = [range(len(sequence) + 1) for sequence in sequences]
    combinations: Iterator[Sequence[int]]
    # The first test saves multiplying thousands of numbers: each sequence that has a change doubles the product.
    if len(sequences) <= MAX_ENUMERATED.bit_length() and math.prod(map(len, possible_lengths)) <= MAX_ENUMERATED:
        every_combination = list(itertools.product(*possible_lengths))
        chance.shuffle(every_combination)
        combinations = iter(every_combination)
    else:
        combinations = (_sample(possible_lengths, chance) for _ in itertools.count())
    for lengths in combinations:
        yield [change for sequence, kept in zip(sequences, lengths, strict=True) for change in sequence[kept:]]


def _sample(possible_lengths: list[range], chance: random.Random) -> list[int]:
    """Draws how much of each sequence survives.

    Two samples in three leave many sequences whole. Such states get past a program's first checks, and so reach more
    of its recovery.
    """
    share_left_whole = chance.choice([0.0, 0.5, 0.9])
    return [
        lengths[-1] if chance.random() < share_left_whole else chance.choice(lengths) for lengths in possible_lengths
    ]
