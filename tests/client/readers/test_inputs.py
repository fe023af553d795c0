import gzip
import io
import json

import openpyxl
import pytest

from contactserve_client import InputError, Record, read_fasta, read_proteins
from contactserve_client.readers import alignment_files
from contactserve_client.readers.inputs import read_records
from contactserve_client.readers.read_options import ReadOptions
from tests.client.readers.samples import ALIGNMENTS, FIRST, JOBS, PROTEIN_LISTS, SECOND


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_files(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return list(files)

    return write


def load_proteins(inputs, **options):
    """Each record is serialised, as a batch job stores it."""
    return [
        record.from_json(record.to_json()).load_protein() for record in read_records(inputs, ReadOptions(**options))
    ]


def list_ids(inputs, **options):
    return [record.id for record in read_records(inputs, ReadOptions(**options))]


def list_paired_rows(protein):
    rows = zip(*(chain.paired_rows for chain in protein.chains), strict=True)
    return [":".join(part.tobytes().decode() for part in row) for row in rows]


@pytest.mark.parametrize("text", PROTEIN_LISTS.values(), ids=PROTEIN_LISTS)
def test_every_format_of_separate_proteins_gives_the_same_records(write_files, text):
    first, second = load_proteins(write_files({"proteins.txt": text}))
    assert (first.id, first.joined_sequence, first.description) == ("a", FIRST, "a kinase")
    assert (second.id, second.joined_sequence) == ("b", SECOND)


def test_a_workbook_is_read_from_every_sheet_that_has_sequences():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes only"])
    sheet = workbook.create_sheet()
    for row in (["My proteins"], [], [None, "Name", "Sequence"], [None, 17, FIRST], [None, None, f"{FIRST}:{SECOND}"]):
        sheet.append(row)
    workbook.save("book.xlsx")
    proteins = load_proteins(["book.xlsx"])
    assert [(protein.id, protein.joined_sequence) for protein in proteins] == [
        ("17", FIRST),
        ("book_row5", f"{FIRST}:{SECOND}"),
    ]


@pytest.mark.parametrize(
    "text", [f"a,{FIRST}\nb,{SECOND}\n", f"a\t{FIRST}\nb\t{SECOND}\n", f"clone;insert\na;{FIRST}\nb;{SECOND}\n"]
)
def test_a_table_needs_no_known_header_if_one_column_has_sequences(write_files, text):
    assert list_ids(write_files({"t.csv": text})) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"id,heavy_sequence,light_sequence\na,{FIRST},{SECOND}\n", "several sequence columns"),
        (f"id,sequence\nkinase,ACTIVE,{FIRST}\n", "row 2 has more than 2 cells"),
        ("id,sequence\na,N/A\n", "'N/A' is a placeholder"),
        ("id,sequence\na,\n", "no residues"),
        ("id,sequence\nTotal,\n", "no rows"),
        (f"{FIRST}\n{SECOND}\n", "one protein or many"),
        ("<html>", "not in a supported format"),
        ('{"plddt": [1]}', "lists no 'sequences'"),
        ('{"sequences": [{"ligand": {"id": "A", "smiles": "C"}}]}', "no protein chain"),
        ('{"sequences": [{"protein": {"id": "B", "sequence": ""}}]}', "chain B is empty"),
        ('{"sequences": [{"proteinChain": {"sequence": "MKT", "count": 0}}]}', "'count' must be"),
        (">A|protein|missing.a3m\nMKT\n", "'missing.a3m' does not exist"),
        (">A|protein\nMKT\n>A|protein\nLEP\n", "two chains have the id 'A'"),
        (PROTEIN_LISTS["genbank"][:-12], "cannot read .* as GenBank"),
        (f">{'x' * 2000}\nMKT\n", "id is over the limit"),
    ],
)
def test_an_invalid_or_ambiguous_file_is_refused_with_the_cause(write_files, text, cause):
    with pytest.raises(InputError, match=cause):
        load_proteins(write_files({"input.txt": text}))


@pytest.mark.parametrize("text", JOBS.values(), ids=JOBS)
def test_a_job_file_is_one_complex_without_its_other_molecules(write_files, text):
    (protein,) = load_proteins(write_files({"job.txt": text}))
    assert [(chain.id, chain.sequence) for chain in protein.chains] == [("A", FIRST), ("B", FIRST), ("D", SECOND)]
    assert (protein.id, protein.notes) == ("job", ("left out: 1 ligand, 1 DNA chain",))


def test_chais_modified_residues_become_their_parents(write_files):
    (protein,) = load_proteins(write_files({"x.fasta": ">protein|x\nMK(SEP)AY(ZZZZ)\n"}))
    assert (protein.joined_sequence, protein.notes) == ("MKSAYX", ("left out: 2 residue modifications",))


def test_read_fasta_refuses_a_job_rather_than_returning_ligands_as_peptides(write_files):
    (name,) = write_files({"job.fasta": JOBS["boltz fasta"]})
    with pytest.raises(InputError, match="read_proteins"):
        list(read_fasta(name))
    assert len(next(read_proteins(name)).chains) == 3
    assert len(list_ids([name], input_type="sequences")) == 5


def test_boltzs_tables_are_paired_by_key(write_files):
    write_files(
        {
            "jobs/pair.fasta": ">A|protein|msa/a.csv\nMKTAYI\n>B|protein|jobs/msa/b.csv\nLEPW\n",
            "jobs/msa/a.csv": "key,sequence\n0,MKTAYI\n1,MRTAYI\n2,MKSAYI\n-1,MKTGYI\n",
            "jobs/msa/b.csv": "key,sequence\n0,LEPW\n2,LDPW\n-1,IEPW\n",
        }
    )
    (protein,) = load_proteins(["jobs/pair.fasta"])
    assert [len(chain.alignment.rows) for chain in protein.chains] == [4, 3]
    assert list_paired_rows(protein) == ["MKTAYI:LEPW", "MKSAYI:LDPW"]


def test_alphafolds_alignments_are_paired_by_species_or_by_row(write_files):
    def load_job(first_fields, second_fields):
        entries = [{"id": "A", "sequence": "MKTAYI", **first_fields}, {"id": "B", "sequence": "LEPW", **second_fields}]
        job = json.dumps({"sequences": [{"protein": entry} for entry in entries]})
        return load_proteins(write_files({"jobs/x.json": job}))[0]

    write_files({"jobs/b.a3m": ">q\nLEPW\n>sp|P2|B_YEAST\nIEPW\n>sp|P3|B_ECOLI\nLDPW\n"})
    first_fields = {"unpairedMsa": ">q\nMKTAYI\n>u\nMRTAYI\n", "pairedMsa": ">q\nMKTAYI\n>sp|P1|A_ECOLI\nMKSAYI\n"}
    assert list_paired_rows(load_job(first_fields, {"pairedMsaPath": "b.a3m"}))[1:] == ["MKSAYI:LDPW"]
    second_fields = {"unpairedMsa": ">q\nLEPW\n>u\nVEPW\n", "pairedMsa": ""}
    assert list_paired_rows(load_job(first_fields | {"pairedMsa": ""}, second_fields))[1:] == ["MRTAYI:VEPW"]
    with pytest.raises(InputError, match="not the sequence of chain A"):
        load_job({"unpairedMsaPath": "b.a3m"}, {})


@pytest.mark.parametrize("header", ["x OS=E OX={taxon}", "UniRef90_Q1 n=1 TaxID={taxon}", "tr|Q1|Q1_{mnemonic}/1-6"])
def test_each_species_pairs_its_best_hits(write_files, header):
    coli, yeast, human = (
        header.format(taxon=taxon, mnemonic=mnemonic) for taxon, mnemonic in enumerate(["ECOLI", "YEAST", "HUMAN"])
    )
    first = f">q\nMKTAYI\n>{coli}\nLRSAYI\n>{yeast}\nMKTGYI\n>{coli}\nMRTAYI\n>none\nMKTAYV\n"
    name, _, description = coli.partition(" ")
    second = f"# STOCKHOLM 1.0\n#=GS {name} DE {description}\n\nq LEPW\n{name} LDPW\n//\n"
    paths = write_files({"a.a3m": first, "b.sto": second, "c.a3m": f">q\nWWHC\n>{human}\nWFHC\n>{yeast}\nWYHC\n"})
    (protein,) = load_proteins(paths, as_complex=True)
    assert protein.id == "a_b_c"
    assert list_paired_rows(protein) == ["MKTAYI:LEPW:WWHC", "MRTAYI:LDPW:----", "MKTGYI:----:WYHC"]


def test_subsampling_loses_no_species(write_files, monkeypatch):
    monkeypatch.setattr(alignment_files, "MAX_ROWS", 4)
    paralogs = ">x OX=1\nMRTAYI\n" * 20
    files = {"a.a3m": f">q\nMKTAYI\n{paralogs}>x OX=2\nMKSAYI\n{paralogs}", "b.a3m": ">q\nLEPW\n>y OX=2\nLDPW\n"}
    (protein,) = load_proteins(write_files(files), as_complex=True)
    assert list_paired_rows(protein)[1:] == ["MKSAYI:LDPW"] and len(protein.chains[0].alignment.rows) == 4


def test_separators_copies_and_the_complex_option_give_chains(write_files):
    paths = write_files({"x.fasta": f">a\n{FIRST}/{SECOND}\n>b\n{SECOND}\n"})
    assert [len(protein.chains) for protein in load_proteins(paths)] == [2, 1]
    assert load_proteins(paths, copies=2)[1].joined_sequence == f"{SECOND}:{SECOND}"
    assert load_proteins(paths, as_complex=True)[0].joined_sequence == f"{FIRST}:{SECOND}:{SECOND}"


def test_a_bare_sequence_is_an_input_but_a_mistyped_file_name_is_not():
    first, second = load_proteins([FIRST, f"{FIRST}:{SECOND}"])
    assert first.joined_sequence == FIRST and second.is_complex and first.id != second.id
    for name in ("proteins", "PROTEINS", "my_proteins/all_of_the_sequences"):
        with pytest.raises(InputError, match="does not exist"):
            load_proteins([name])


def test_a_structure_gives_its_distinct_chains_or_one_complex(write_files):
    paths = write_files({"1abc.pdb": "HEADER    HYDROLASE\n"})

    def read_structure(path):
        return [Record("1abc_H", FIRST), Record("1abc_I", FIRST), Record("1abc_L", SECOND)]

    assert list_ids(paths, read_structure=read_structure) == ["1abc_H", "1abc_L"]
    (protein,) = load_proteins(paths, read_structure=read_structure, as_complex=True)
    assert (protein.id, [chain.id for chain in protein.chains]) == ("1abc", ["H", "I", "L"])


def test_detection_skips_only_the_annotation_rows_of_hhsuite(write_files):
    annotated, lookalike = write_files(
        {
            "annotated.fa": ">aa_pred\nCCH\n>a\nMKTAYI\n>b\nM-TAYV\n",
            "lookalike.fa": ">sa_0001\nMKTAYI\n>sa_0002\nM-TAYV\n",
        }
    )
    assert list_ids([annotated, lookalike]) == ["annotated", "lookalike"]


def test_fasta_is_an_alignment_only_with_gaps_and_never_silently(write_files, caplog):
    aligned, mutants, proteome, stops = write_files(
        {
            "aligned.fa": ">a\nMKTAYI\n>b\nM-TAYV\n",
            "mutants.fa": ">a\nMKTAYI\n>b\nMKTAYV\n",
            "proteome.fa": ">a\nMKTAYI\n>b\nM-T\n>c\nMKTAYIWW\n",
            "stops.fa": ">a\nMKTAYI.\n>b\nMKTAYV.\n",
        }
    )
    assert list_ids([aligned, mutants, proteome]) == ["aligned", "a", "b", "a", "b", "c"]
    assert "aligned.fa as one alignment" in caplog.messages[0] and "as separate proteins" in caplog.messages[1]
    assert list_ids([stops]) == list_ids([aligned], input_type="sequences") == ["a", "b"]
    assert list_ids([mutants], input_type="alignment") == list_ids([mutants], needs_alignment=True) == ["mutants"]


@pytest.mark.parametrize("name", ["a2m", "stockholm", "msf", "colabfold a3m"])
def test_a_piped_alignment_is_recognised_even_beside_a_directory_named_dash(tmp_path, monkeypatch, name):
    (tmp_path / "-").mkdir()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(ALIGNMENTS[name].encode()))))
    (protein,) = load_proteins(["-"])
    assert protein.id in ("q", "101") and len(protein.chains[0].alignment.rows) == 2


def test_files_with_one_name_are_identified_by_their_directories(write_files):
    text = ALIGNMENTS["stockholm"]
    write_files({"runs/second/msas/uniref90_hits.sto": text, "runs/shard1/1abc.sto": text})
    assert list_ids(["runs"]) == ["second_uniref90_hits", "1abc"]
    write_files({"runs/first/msas/A/uniref90_hits.sto": text, "runs/t1/deep.sto": text, "runs/t2/deep.sto": text})
    assert list_ids(["runs"]) == ["first_A_uniref90_hits", "second_uniref90_hits", "1abc", "t1_deep", "t2_deep"]
    assert list_ids(["runs/second/msas/uniref90_hits.sto"]) == ["second_uniref90_hits"]


def test_a_directorys_jobs_are_read_and_its_skipped_files_mentioned(write_files, caplog):
    files = {"a.fasta": f">a\n{FIRST}\n", "b.yaml": JOBS["boltz yaml"], "c.json": JOBS["alphafold 3"]}
    files |= {"scores.json": "{}", "summary.tsv": "id\tstatus\n", "notes.txt": "", "a.pdb": "", ".hidden.fasta": ""}
    write_files({f"in/{name}": text for name, text in files.items()})
    assert list_ids(["in"]) == ["a", "b", "job"]
    assert "Skipped in/a.pdb, in/notes.txt:" in caplog.text and "Skipped in/scores.json, in/summary.tsv:" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        (f">P1;a\n{FIRST}\n{SECOND}*\n", "a"),
        (f"gi|1|ref|NP_1|\t{FIRST}{SECOND}\n", "gi|1|ref|NP_1|"),
        (f",Gene symbol,seq\n0,a,{FIRST}{SECOND}\n", "a"),
        (
            "LOCUS       NODE_1_length_283141_cov_27.6283141 bp   DNA linear\n"
            "FEATURES             Location/Qualifiers\n"
            f'     CDS             1..4\n{" " * 21}/locus_tag="a"\n{" " * 21}/translation="{FIRST}{SECOND}"\n'
            "ORIGIN\n        1 atgc\n//\n",
            "a",
        ),
    ],
    ids=["untitled pir", "ncbi id", "index column", "prokka"],
)
def test_an_irregular_file_gives_the_whole_sequence_and_id(write_files, text, expected_id):
    (protein,) = load_proteins(write_files({"proteins.txt": text}))
    assert (protein.id, protein.joined_sequence) == (expected_id, FIRST + SECOND)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f">a\nFerritin heavy chain\n{FIRST}\n", "contains words"),
        (">a\nsequence withheld\n", "placeholder"),
        (">a\nCCCCCCO\n", "SMILES"),
        (">a\nGGCUA\n", "RNA"),
        (">100d_A mol:na length:10\nCCGGCGCCGG\n", "nucleic acid"),
        (f"Peptide\tGene\nSequence unavailable\ta\n{FIRST}\tb\n", "placeholder"),
        (f"id,sequence,mutant_sequence\na,{FIRST},A{FIRST[1:]}\n", "several sequence columns"),
        (f'id\tname\tsequence\na\t"open\t{FIRST}\nb\tx\t{SECOND}\n', "quotation mark"),
        (f">a/1-24 [subseq from] x\n{FIRST}\n>b/1-23 [subseq from] y\n{FIRST[:-1]}-\n", "only the hits"),
        (f"#24\t1\n>101\n{FIRST}\n>b\n{FIRST}\n#24\t1\n>101\n{FIRST[::-1]}\n", "several queries"),
    ],
)
def test_text_that_would_give_a_wrong_map_names_its_cause(write_files, text, cause):
    with pytest.raises(InputError, match=cause):
        load_proteins(write_files({"proteins.txt": text}))


def test_a_lower_case_tag_on_its_own_line_is_sequence(write_files):
    (protein,) = load_proteins(write_files({"a.fasta": f">a\nmhhhhhh\n{FIRST}\n"}))
    assert protein.joined_sequence == "MHHHHHH" + FIRST


def test_an_alignment_names_its_query_and_a_likelier_one(write_files):
    (protein,) = load_proteins(write_files({"P1.afa": ">b homolog\nMRTAYV\n>sp|P1|A_ECOLI\nMKTAYI\n"}))
    assert protein.description == "b homolog"
    assert "to predict the row sp|P1|A_ECOLI" in protein.chains[0].alignment.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        ">P1;template\nstructureX:1abc::::::::\nMRT-YV*\n>P1;target\nsequence:target::::::::\nMKTAYI*\n",
        ">aa_dssp\nMKT---\n>query\nMKTAYI\n>b\nMRT-YV\n",
    ],
    ids=["modeller", "hhsuite"],
)
def test_a_template_or_annotation_row_is_not_the_query(write_files, text):
    assert load_proteins(write_files({"family.aln": text}))[0].joined_sequence == "MKTAYI"
