"""Says whether a file differs from what the clean runs have written only where those differ from each other.

Text is compared word by word, so a timestamp or a pid may have any length. Other data is compared byte by byte, with a
margin around each difference. Where nothing lines up, as in compressed data, the start, the end and the size must fit.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content
from chaoskit.oracle.saves import File, Rows, identity

_MAX_TEXT_BYTES = 4 << 20
# A word is first taken to end at any punctuation. Where that does not line up, it may hold that of a number or a time.
_WORDS = (re.compile(rb"[\w+/]+"), re.compile(rb"[\w.:+/-]+"))
_PADDING = re.compile(rb" +")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_MIN_MOVING_WORDS = 2
_MARGIN_BYTES = 8
_COMPARED_END_BYTES = 1 << 16
_SIZE_TOLERANCE = 0.1
_OPAQUE_SHARE = 0.25
_ANY_TO_ALL_BITS = bytes([0, *[255] * 255])


def is_like(file: File, samples: Sequence[File]) -> bool:
    if not samples or any(type(sample) is not type(file) for sample in samples):
        return False
    distinct = {identity(sample): sample for sample in samples}
    if identity(file) in distinct:
        return True
    if len(distinct) == 1 or (isinstance(file, Rows) and file.damage):
        return False
    found, *expected = (_as_content(each) for each in (file, *distinct.values()))
    if isinstance(file, Rows) and _has_other_row_count(file, samples):
        return False
    for word in _WORDS:
        found_words, *expected_words = (_tokens_of(each, word) for each in (found, *expected))
        lines_up = bool(expected_words[0]) and len(set(map(len, expected_words))) == 1
        if lines_up and (len(found_words) == len(expected_words[0]) or word is _WORDS[-1]):
            return _has_like_words(found_words, expected_words, word)
    if len({each.size for each in (found, *expected)}) == 1:
        is_aligned, varying_bytes = _compare_bytes(found, expected)
        if is_aligned or varying_bytes < _OPAQUE_SHARE * found.size:
            return is_aligned
    return _has_like_ends(found, expected)


def _as_content(file: File) -> Content:
    if isinstance(file, Content):
        return file
    content = Content()
    content.write(0, file.text if isinstance(file, Rows) else os.fsencode(file))
    return content


def _has_other_row_count(rows: Rows, samples: Sequence[File]) -> bool:
    counts = {sample.row_count for sample in samples if isinstance(sample, Rows)}
    return len(counts) == 1 and rows.row_count not in counts


def _tokens_of(content: Content, word: re.Pattern[bytes]) -> list[bytes]:
    """Splits text into words and single other bytes. Gives nothing for what is no text."""
    data = content.read() if content.size <= _MAX_TEXT_BYTES else b""
    return [] if _CONTROL_BYTE.search(data) else re.findall(word.pattern + rb"|(?s:.)", _PADDING.sub(b" ", data))


def _has_like_words(tokens: list[bytes], expected: list[list[bytes]], word: re.Pattern[bytes]) -> bool:
    """If the clean runs have the same words in different orders, as from a hash table, then any order will do."""
    if len(tokens) != len(expected[0]):
        return False
    columns = [set(column) for column in zip(*expected, strict=True)]
    if all(
        token in column or (len(column) > 1 and word.fullmatch(token))
        for token, column in zip(tokens, columns, strict=True)
    ):
        return True
    in_place = Counter(next(iter(column)) for column in columns if len(column) == 1)
    anywhere = reduce(and_, map(Counter, expected))
    moving_count = sum((anywhere - in_place).values())
    return moving_count >= _MIN_MOVING_WORDS and anywhere <= Counter(tokens)


def _compare_bytes(found: Content, expected: Sequence[Content]) -> tuple[bool, int]:
    """Takes files of one size. Says whether `found` fits, and in how many bytes the others differ."""
    first = expected[0]
    is_aligned, varying_bytes = True, 0
    for number in range(-(-found.size // BLOCK_BYTES)):
        if all(each.block(number).digest(number) == first.block(number).digest(number) for each in (found, *expected)):
            continue
        varying = 0
        for other in expected[1:]:
            varying |= _differing_bytes(first, other, number)
        varying_bytes += varying.bit_count() // 8
        allowed = 0
        for shift in range(0, 8 * _MARGIN_BYTES + 1, 8):
            allowed |= varying << shift | varying >> shift
        is_aligned &= not _differing_bytes(first, found, number) & ~allowed
    return is_aligned, varying_bytes


def _differing_bytes(one: Content, other: Content, number: int) -> int:
    """Gives a mask in which all eight bits are set for each byte of the block that differs."""
    difference = int.from_bytes(one.block(number).read()) ^ int.from_bytes(other.block(number).read())
    return int.from_bytes(difference.to_bytes(BLOCK_BYTES).translate(_ANY_TO_ALL_BITS))


def _has_like_ends(found: Content, expected: Sequence[Content]) -> bool:
    def head(content: Content) -> bytes:
        return content.read(0, _COMPARED_END_BYTES)

    def tail(content: Content) -> bytes:
        return content.read(max(0, content.size - _COMPARED_END_BYTES))[::-1]

    sizes = [each.size for each in expected]
    slack = _SIZE_TOLERANCE * max(sizes) + max(sizes) - min(sizes) + 1
    if not min(sizes) - slack <= found.size <= max(sizes) + slack:
        return False
    return all(
        end(found).startswith((os.path.commonprefix(list(map(end, expected))) or b"")[:-_MARGIN_BYTES])
        for end in (head, tail)
    )
