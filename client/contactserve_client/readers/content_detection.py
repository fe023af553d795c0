"""Decides whether a file contains an alignment, separate proteins, or neither."""

import itertools
import logging
import re
from collections.abc import Iterator

from contactserve_client.errors import InputError
from contactserve_client.files import open_text
from contactserve_client.method_registry import AUTO
from contactserve_client.readers.alignment_files import ANNOTATION_NAMES, remove_insertions
from contactserve_client.readers.detection import (
    ALIGNMENT_FORMATS,
    Format,
    get_suffix,
)
from contactserve_client.readers.discovery import InputFile
from contactserve_client.readers.entries import parse_entries
from contactserve_client.readers.read_options import ALIGNMENT_TYPE, ReadOptions
from contactserve_client.readers.tables import detect_table, read_workbook
from contactserve_client.readers.text import HEAD_LENGTH, read_chunks

log = logging.getLogger("contactserve")

_INSPECTED_RECORD_COUNT = 200
_INSPECTED_LENGTH = 50_000_000  # characters


def contains_proteins(file: InputFile) -> bool:
    """Whether a table, JSON or YAML file that was found in a directory is an input."""
    if get_suffix(file.name) == ".xlsx":
        try:
            return next(read_workbook(file.path, file.name), None) is not None
        except InputError:
            return False
    with open_text(file.path) as text:
        head = text.read(HEAD_LENGTH)
    if get_suffix(file.name) in (".csv", ".tsv"):
        return (table := detect_table(head)) is not None and bool(table[1].header)
    return bool(re.search(r'"sequences"\s*:\s*\[|^sequences *:', head, re.MULTILINE))


def is_alignment(file: InputFile, head: str, file_format: Format, options: ReadOptions) -> bool:
    if options.input_type != AUTO:
        return options.input_type == ALIGNMENT_TYPE
    if file_format is Format.TABLE:
        return (table := detect_table(head)) is not None and table[1].is_boltz_alignment
    if file_format is Format.BARE:
        rows = head.split()[:2]
        return len(rows) == 2 and len(rows[0]) == len(rows[1]) and ("-" in head or options.needs_alignment)
    if file_format not in (Format.FASTA, Format.PIR):
        return file_format in ALIGNMENT_FORMATS
    if re.match(r"#[0-9,]+\t[0-9,]+\s|>101(\t1[0-9]{2})*\n[A-Z-]+\n\0?>(101|\S+\t)", head):  # ColabFold's A3M
        return True
    is_expected = options.needs_alignment or bool(options.query or options.chain_lengths)
    with open_text(file.path) as text:
        entries = parse_entries(_truncate_chunks(read_chunks(text, file.name)), file.name, file_format)
        sequences = (
            "".join(lines.split()).rstrip("*") for header, lines in entries if header[:7] not in ANNOTATION_NAMES
        )
        return _are_rows_aligned(sequences, file.name, is_expected)


def _truncate_chunks(chunks: Iterator[str]) -> Iterator[str]:
    length = 0
    for chunk in chunks:
        yield chunk
        if (length := length + len(chunk)) > _INSPECTED_LENGTH:
            return


def _are_rows_aligned(rows: Iterator[str], source: str, is_expected: bool) -> bool:
    """Whether most leading records have the first one's length, and either have gaps or are expected to be aligned."""
    first = next(rows, "")
    column_count = len(remove_insertions(first))

    def matches_first(row: str) -> bool:
        return len(row) == len(first) or len(remove_insertions(row)) == column_count > len(first) / 2

    def has_gaps(row: str) -> bool:
        return "-" in row or "." in row[:-1]  # a final dot is a stop codon

    leading_flags = [(matches_first(row), has_gaps(row)) for row in itertools.islice(rows, _INSPECTED_RECORD_COUNT)]
    gap_flags = [has_gaps(first), *(is_gapped for is_match, is_gapped in leading_flags if is_match)]
    if len(gap_flags) <= max((len(leading_flags) + 1) / 2, 1):
        return False
    if is_expected:
        log.warning("Reading %s as one alignment, as the method or an option needs one.", source)
        return True
    if any(gap_flags) or any(map(has_gaps, itertools.takewhile(matches_first, rows))):
        log.warning("Reading %s as one alignment, as it has gaps. Otherwise use --input-type sequences.", source)
        return True
    if len(gap_flags) > len(leading_flags):
        advice = "If it is an alignment, use --input-type alignment."
        log.warning("Reading %s as separate proteins, though all have one length. %s", source, advice)
    return False
