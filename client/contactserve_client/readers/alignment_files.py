"""Reads an alignment in any format, subsampling a deep one as it reads."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from contactserve_client.errors import InputError
from contactserve_client.files import open_text, strip_compression_suffix
from contactserve_client.readers.biopython_formats import Entry, parse_alignment_rows, parse_pir_alignment
from contactserve_client.readers.chain_boundaries import ChainBoundaries
from contactserve_client.readers.detection import Format, detect_format
from contactserve_client.readers.fasta import parse_fasta, split_header
from contactserve_client.readers.interleaved import (
    HIT_DESCRIPTION,
    build_hits_only_error,
    read_clustal_rows,
    read_stockholm_rows,
)
from contactserve_client.readers.row_sampler import INSERTION_CHARACTERS, RowSampler, encode_row
from contactserve_client.readers.ss2 import read_ss2
from contactserve_client.readers.tables import read_text_table
from contactserve_client.readers.text import iterate_lines, peek_head, read_chunks
from contactserve_client.types.alignment import MAX_ROWS, Alignment
from contactserve_client.types.pairing import format_pairing_key
from contactserve_client.types.sequences import Record, clean_sequence

ANNOTATION_NAMES = {f"{track}_{source}" for track in ("ss", "sa", "aa") for source in ("pred", "conf", "dssp")}
"""The names of HH-suite's rows that are not sequences, apart from `NAME_consensus`."""
_COMPLEX_ROW_FACTOR = 3  # a complex has paired rows, and unpaired rows for each chain
_NUL_RUN = re.compile(r"\0[\0\s]*+(>?)")
_ENTRY_MARK = "\0"
"""Prefixes a header that follows a NUL byte, which ends each query's entry in MMseqs2's output."""
_MAX_ANNOTATION_ROW_COUNT = 10
_UNGROUPED_MSF_BODY = re.compile(r"^//\n++(?=\S.{0,1000}  [A-Za-z.~-]{11,}+$)", re.MULTILINE)
"""Kalign's MSF has Clustal's blocks, under a header whose lengths Biopython rejects."""


def read_alignment(
    path: str | Path, query: str | None = None, ss2: str | Path | None = None, chain_lengths: Sequence[int] = ()
) -> Alignment:
    """The query is the first row, or the row named `query`. The id is the file's stem; `-` is standard input.

    `ss2` is the path of a PSIPRED file for the query. `chain_lengths` splits a concatenated alignment that does not
    mark its chains' boundaries.
    """
    with open_text(path) as text:
        alignment = parse_alignment(text, str(path), query, chain_lengths)
    secondary = None if ss2 is None else read_ss2(Path(ss2), alignment.sequence)
    return replace(alignment, id=strip_compression_suffix(Path(path)).stem, secondary=secondary)


def parse_alignment(
    text: TextIO,
    source: str,
    query: str | None = None,
    chain_lengths: Sequence[int] = (),
    accepts_header: Callable[[str], bool] | None = None,
) -> Alignment:
    """`source` names the input in error messages, and becomes the id. `accepts_header` filters the homologs."""
    head, chunks = peek_head(read_chunks(text, source))
    if not head or head.isspace():
        raise InputError(f"{source} holds no alignment")
    file_format = detect_format(head, source)
    boundaries = ChainBoundaries(head, source, tuple(chain_lengths))
    max_rows = MAX_ROWS * (_COMPLEX_ROW_FACTOR if boundaries.expects_complex or accepts_header else 1)
    sampler = RowSampler(source, query, max_rows, accepts_header)
    if file_format is Format.MSF and (match := _UNGROUPED_MSF_BODY.search(head)):
        file_format, chunks = Format.CLUSTAL, itertools.chain([next(chunks)[match.end() :]], chunks)
    is_interleaved = file_format in (Format.STOCKHOLM, Format.CLUSTAL)
    if is_interleaved:
        read_rows = read_stockholm_rows if file_format is Format.STOCKHOLM else read_clustal_rows
        read_rows(iterate_lines(chunk.replace("\0", "") for chunk in chunks), sampler)
    else:
        for header, lines in _parse_sequential_rows(head, chunks, file_format, source, query):
            boundaries.observe_row(header, lines)
            if row := sampler.add_row(header):
                row_text = encode_row(lines).removesuffix(b"*")
                sampler.append_text(row, row_text, len(row_text))
    query_row = sampler.get_query_row()
    if query is None and HIT_DESCRIPTION in query_row.header:
        raise build_hits_only_error(source)
    boundaries.complete_query(query_row)
    alignment = sampler.build_alignment(may_have_insertions=not is_interleaved)
    clean_sequence(Record(source, alignment.sequence))
    if query is None:
        alignment = replace(alignment, notes=(*alignment.notes, *_check_query_position(alignment, source)))
    return boundaries.apply_to(alignment, query_row)


def _check_query_position(alignment: Alignment, source: str) -> list[str]:
    """A note if only a later row is named `query` or like the file. MUSCLE, for example, reorders its input."""
    stem = strip_compression_suffix(Path(source)).stem
    pattern = re.compile(rf"(?:\w+\|)*(?:query|{re.escape(stem)})(?:[|/\s]|$)", re.IGNORECASE)
    index = next((index for index, header in enumerate(alignment.headers) if pattern.match(header)), 0)
    if index == 0 or alignment.rows[index].tobytes() == alignment.rows[0].tobytes():
        return []
    first_name, name = (split_header(alignment.headers[row_index])[0][:80] for row_index in (0, index))
    return [f"the first row, {first_name}, was taken as the query; to predict the row {name}, pass it to --query"]


def remove_insertions(row: str) -> bytes:
    """The match columns of an A3M row."""
    return encode_row(row).translate(None, INSERTION_CHARACTERS)


def _parse_sequential_rows(
    head: str, chunks: Iterator[str], file_format: Format, source: str, query: str | None
) -> Iterable[Entry]:
    match file_format:
        case Format.FASTA | Format.ENTITY_FASTA:
            rows = parse_fasta(map(_mark_entries, chunks), source)
            return _check_single_query(_skip_annotation_rows(rows, head, query), source)
        case Format.PIR:
            return parse_pir_alignment(chunks, source)
        case Format.PHYLIP | Format.MSF | Format.NEXUS:
            return parse_alignment_rows(chunks, source, file_format)
        case Format.TABLE:
            layout, table_rows = read_text_table(head, chunks, source)
            format_header = format_pairing_key if layout.is_boltz_alignment else str
            return ((format_header(row.id), row.sequence) for row in table_rows)
        case Format.BARE:
            lines = iterate_lines(chunk.replace("\0", "") for chunk in chunks)
            return (("", line) for line in lines if line.strip() and line[0] not in "#;")
    raise InputError(f"{source} is not an alignment: its format is {file_format.value}")


def _mark_entries(chunk: str) -> str:
    if "\0" not in chunk:
        return chunk
    return _NUL_RUN.sub(lambda match: f"\n>{_ENTRY_MARK}" if match[1] else "\n", chunk)


def _skip_annotation_rows(rows: Iterator[Entry], head: str, query: str | None) -> Iterator[Entry]:
    """A leading `NAME_consensus` is HH-suite's only if `NAME` is the next row's name, or the file has its `#` line."""
    leading_rows = list(itertools.islice(rows, _MAX_ANNOTATION_ROW_COUNT))
    names = [split_header(header.lstrip(_ENTRY_MARK))[0] for header, _ in leading_rows]
    kept_name = query
    for name, next_name in itertools.pairwise([*names, ""]):
        if name.endswith("_consensus") and query is None:
            base_name = name.removesuffix("_consensus")
            has_name_line = re.match(r"\s*#(?![0-9,]+\s+[0-9,]+\s)", head)
            kept_name = None if has_name_line or next_name.startswith(base_name) else name
        if name not in ANNOTATION_NAMES:
            break
    for header, lines in itertools.chain(leading_rows, rows):
        is_candidate = "_consensus" in header or header.lstrip(_ENTRY_MARK)[:7] in ANNOTATION_NAMES
        name = split_header(header.lstrip(_ENTRY_MARK))[0] if is_candidate else ""
        if name == kept_name or not (name in ANNOTATION_NAMES or name.endswith("_consensus")):
            yield header, lines


def _check_single_query(rows: Iterator[Entry], source: str) -> Iterator[Entry]:
    """MMseqs2 starts each query's rows with the query, after a NUL byte or under a number from 101."""
    for first_header, first_lines in rows:
        first_header = first_header.lstrip(_ENTRY_MARK)
        yield first_header, first_lines
        query_names = ("101", "102") if first_header.rstrip() == "101" else ()
        for index, (header, lines) in enumerate(rows):
            if header.startswith(_ENTRY_MARK) or (header in query_names and index):
                header = header.lstrip(_ENTRY_MARK)
                if "-" not in lines and encode_row(lines) != encode_row(first_lines):
                    names = ", ".join(
                        repr(split_header(query_header)[0][:40]) for query_header in (first_header, header)
                    )
                    raise InputError(
                        f"{source} holds the alignments of several queries ({names}). "
                        "Put each in a separate file, for example with `mmseqs unpackdb`."
                    )
            yield header, lines
