"""Which changes to lose at one moment, with the choices that are likeliest to show a bug first.

explore.py draws on this for the search stage. A choice need not list the consequences of what it loses.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from chaoskit.crash.aim import Suspicion
from chaoskit.crash.unsynced import Change, Part, Unsynced

# A moment with more combinations than this is sampled without end, and never counts as completely checked.
MAX_ENUMERATED = 4096
# The first this many choices lose whole kinds of change. Every point that is tried at all gets those.
LIKELIEST_COUNT = 5
Choice = Sequence[Change]


def suspicious_choices(unsynced: Unsynced, suspicion: Suspicion, point_index: int) -> Iterator[Choice]:
    """Yields the few losses that show the bug which is suspected at the moment's point, or that any point may have."""
    changes = unsynced.changes
    data = [change for change in changes if not change.is_metadata]
    is_acknowledged = suspicion in (Suspicion.ACKNOWLEDGED_UNSYNCED, Suspicion.ACKNOWLEDGED)
    if is_acknowledged:
        yield changes
        yield data
    # The operation reaches the disk, and what came before it does not.
    yield [change for change in data if change.index < point_index]
    if not is_acknowledged and suspicion is not Suspicion.NONE:
        yield [change for change in changes if change.index < point_index]
    if suspicion in (Suspicion.OVERWRITTEN, Suspicion.ACKNOWLEDGED_UNSYNCED):
        yield from _torn(unsynced, data)
    yield from _only_the_start_of([change for change in data if change.index >= point_index])


def _only_the_start_of(write: Sequence[Change]) -> Iterator[Choice]:
    """Keeps the first block of a longer write. An append then ends there, or else goes on with zeros."""
    later_blocks = [change for change in write if change.part is Part.BLOCK][1:]
    if later_blocks:
        yield later_blocks
        yield [
            *later_blocks,
            *(each for each in write if each.part is Part.SIZE and each.number > later_blocks[0].number),
        ]


def _torn(unsynced: Unsynced, data: Sequence[Change]) -> Iterator[Choice]:
    """Loses every other block of the durable data that has been overwritten. That tears each larger page at once."""
    overwrites = [
        change
        for change in data
        if change.part is Part.BLOCK and change.number < unsynced.durable_sizes[change.op.node]
    ]
    for parity in (0, 1) if len(overwrites) > 1 else ():
        yield [change for change in overwrites if change.number // unsynced.model.block_bytes % 2 == parity]


def choices(unsynced: Unsynced, seed: str) -> Iterator[Choice]:
    """Yields sets of changes to lose. It ends only when all contents and names have been given, some more than once."""
    yield from _systematic(unsynced)
    yield from _at_random(unsynced, random.Random(seed))


def any_choice(unsynced: Unsynced, seed: int) -> Choice:
    """Draws one of all the losses that the model allows."""
    return _sampled_loss(independent_sequences(unsynced), random.Random(seed))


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
    if unsynced.times:
        yield unsynced.times
        yield [*changes, *unsynced.times]
        yield [*unsynced.metadata, *unsynced.times]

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


def _at_random(unsynced: Unsynced, chance: random.Random) -> Iterator[Choice]:
    """Lets a prefix of each sequence survive: in every combination if there are few, and else in endless samples."""
    sequences = independent_sequences(unsynced)
    possible_lengths = [range(len(sequence) + 1) for sequence in sequences]
    # The first test saves multiplying thousands of numbers: each sequence that has a change doubles the product.
    if len(sequences) <= MAX_ENUMERATED.bit_length() and math.prod(map(len, possible_lengths)) <= MAX_ENUMERATED:
        combinations = list(_all_combinations(unsynced))
        chance.shuffle(combinations)
        yield from (list(itertools.chain.from_iterable(parts)) for parts in combinations)
        return
    while True:
        yield _sampled_loss(sequences, chance)


def _sampled_loss(sequences: Sequence[Sequence[Change]], chance: random.Random) -> Choice:
    lengths = _sample([range(len(sequence) + 1) for sequence in sequences], chance)
    return [change for sequence, kept in zip(sequences, lengths, strict=True) for change in sequence[kept:]]


def _all_combinations(unsynced: Unsynced) -> Iterator[tuple[Choice, ...]]:
    """The data of a file is not varied where its name is lost."""
    of_file = {node: list(_losses_of_file(unsynced, node)) for node in unsynced.by_file}
    for suffixes in itertools.product(*map(_suffixes, unsynced.ordered_sequences)):
        metadata = list(itertools.chain.from_iterable(suffixes))
        yield from itertools.product(
            [metadata], *map(of_file.__getitem__, unsynced.files_that_show(frozenset(metadata)))
        )


def _suffixes(sequence: Sequence[Change]) -> list[Choice]:
    return [sequence[kept:] for kept in range(len(sequence) + 1)]


def _losses_of_file(unsynced: Unsynced, node: int) -> Iterator[Choice]:
    """Yields every loss of one file's data, but does not vary the blocks past the size that survives.

    If the file has a cut, its size depends on that too, and every block is varied.
    """
    changes = unsynced.by_file[node]
    has_cut = any(change.part is Part.CUT for change in changes)
    sizes = [change for change in changes if change.part is Part.SIZE]
    versions: dict[int, list[Change]] = {}
    for change in changes:
        if change.part is Part.BLOCK:
            versions.setdefault(change.number, []).append(change)
    for kept in range(len(sizes) + 1):
        size = sizes[kept - 1].number if kept else unsynced.durable_sizes[node]
        shown = (_suffixes(own) for offset, own in versions.items() if has_cut or offset < size)
        for lost_versions in itertools.product(*shown):
            yield [*sizes[kept:], *itertools.chain.from_iterable(lost_versions)]


def _sample(possible_lengths: list[range], chance: random.Random) -> list[int]:
    """Draws how much of each sequence survives.

    Two samples in three leave many sequences whole. Such states get past a program's first checks, and so reach more
    of its recovery.
    """
    share_left_whole = chance.choice([0.0, 0.5, 0.9])
    return [
        lengths[-1] if chance.random() < share_left_whole else chance.choice(lengths) for lengths in possible_lengths
    ]
