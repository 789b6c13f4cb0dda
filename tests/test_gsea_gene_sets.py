import gseapy
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from variode._input.gene_sets import match_gene_sets, read_gene_sets

SETS = {"A, first": {"ACTB", "NA", "TP53"}, "B": {"CD3E", "7157"}}
GMT = "A, first\tabout A\tACTB\tNA\tTP53\nB\t\tCD3E\t7157\n"


def read(source):
    return read_gene_sets(source, organism="mouse")


def match(names, **options):
    adata = AnnData(np.zeros((1, len(names))), var=pd.DataFrame({"symbol": options.pop("symbols", names)}, names))
    seen = np.arange(len(names), dtype=float)
    return match_gene_sets(SETS, adata, adata.var_names, seen, **{"gene_symbols": None, "ignore_case": False} | options)


@pytest.mark.parametrize(
    "text",
    [
        GMT,
        GMT.rstrip(),
        GMT.replace("\n", "\r\n"),
        "\ufeff" + GMT,
        GMT.replace("\n", "\n\n\t\t\n"),
        GMT.replace("\n", "\t\t\n"),
        GMT.replace("\t", " \t "),
        GMT.replace("A, first", '"A, first"'),
        GMT.replace("TP53", "TP53\tTP53"),
        GMT.replace("TP53", "TP53,1.0").replace("7157", '"7157,-2e-3"'),
        "# a comment\n" + GMT + GMT,
    ],
)
def test_gmt_as_people_save_it(tmp_path, text):
    path = tmp_path / "sets, mine.GMT"
    path.write_bytes(text.encode())
    assert read(path) == read(str(path)) == SETS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GMT.replace("\t", ",").encode(), "Line 1 .* with tabs"),
        ((GMT + "B\t\tOTHER\n").encode(), "Line 3 .* 'B'"),
        (GMT.replace("ACTB", "ACTB,1.0").replace("TP53", "TP53, -1").encode(), "Line 1 .* negative weights"),
        (GMT.encode("utf-16"), "UTF-8"),
        (b"", "no genes"),
    ],
)
def test_unreadable_gmt(tmp_path, content, message):
    (tmp_path / "sets.gmt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "sets.gmt")


def test_dict_and_long_table():
    listed = {"A, first": np.array(["ACTB", "NA", "TP53"]), "B": ["CD3E", 7157, None]}
    table = pd.DataFrame(
        [(name, gene, 1.0) for name in SETS for gene in SETS[name]], columns=["source", "target", "weight"]
    )
    assert read(listed) == read(table) == read(table.astype({"source": "category"})) == SETS
    with pytest.raises(ValueError, match="negative weights"):
        read(table.assign(weight=-1))
    with pytest.raises(ValueError, match="'source'"):
        read(table.drop(columns="source"))
    with pytest.raises(TypeError, match="list of genes"):
        read({"A": "ACTB"})


def test_only_library_names_go_to_enrichr(monkeypatch):
    asked = []

    def get_library(name, organism, max_size):
        asked.append((name, organism))
        if name != "KEGG_2019_Mouse":
            raise ConnectionError("offline")
        return SETS

    monkeypatch.setattr(gseapy, "get_library", get_library)
    assert read("KEGG_2019_Mouse") == SETS
    with pytest.raises(ValueError, match=r"offline.*GMT file"):
        read("KEGG")
    with pytest.raises(FileNotFoundError):
        read("missing.gmt")
    assert asked == [("KEGG_2019_Mouse", "mouse"), ("KEGG", "mouse")]


def test_case_is_never_ignored_unasked():
    with pytest.raises(ValueError, match=r"'ACTB'.*'Actb'.*ignore_case=True"):
        match(["Actb", "Cd3e"])
    with pytest.warns(UserWarning, match="ignore_case=True"):
        match(["Actb", "Cd3e", "7157"])
    assert match(["Actb", "Cd3e"], ignore_case=True).members.toarray().tolist() == [[1, 0], [0, 1]]


def test_symbols_from_a_column():
    names, symbols = ["ENSG1", "ENSG2", "ENSG3", "ENSG4"], ["CD3E", None, "ACTB", "ACTB"]
    with pytest.raises(ValueError, match=r"'ENSG1'.*gene_symbols="):
        match(names, symbols=symbols)
    members = match(names, symbols=symbols, gene_symbols="symbol").members
    assert members.toarray().tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]
