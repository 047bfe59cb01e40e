import pytest

CELLS = [[True, False, False], [True, True, False]]


@pytest.mark.parametrize(
    ("text", "ads"),
    [
        ("A,B,C\nyes,no,no\nTRUE,1.0,0.0\n", "A B C"),
        ("A,B,C\n1,0,0\n1,1,0\n2,1,0\n", "A B C"),
        ("Visitor,A,B,C,Total\n0,1,0,0,1\n1,1,1,0,2\nTotal,2,1,0,3\n", "A B C"),
        ("Group one,,Group two\nA,B,C\n1,0,0\n1,1,0\n", "A B C"),
        ("Campaign,Spring,Date,2024-01-31\nA,B,C\n1,0,0\n1,1,0\n", "A B C"),
        ("Banner,Video,Text\n1,0,0\n1,1,0\n", "Banner Video Text"),
        (",0,1,2\n0,1,0,0\n1,1,1,0\n", "0 1 2"),
        ("1,2,3\n1,0,0\n1,1,0\n", "1 2 3"),
        ("007,7,70\n1,0,0\n1,1,0\n", "007 7 70"),
        ("X,Y,N\n1,0,0\n1,1,0\n", "X Y N"),
        ("⭐,🔥,🎉\n1,0,0\n1,1,0\n", "⭐ 🔥 🎉"),
    ],
)
def test_forms_of_a_matrix(load, text, ads):
    matrix = load(text)
    assert (matrix.ads, matrix.cells.tolist()) == (ads.split(), CELLS)


def test_a_matrix_with_no_header_keeps_its_first_visitor(load):
    matrix = load("1,0,0\n1,1,0\n")
    assert (matrix.ads, matrix.cells.tolist()) == (["Ad 1", "Ad 2", "Ad 3"], CELLS)


def test_kind_overrules_the_names(load):
    assert load("Ad,Click\n1,0\n0,1\n", kind="matrix").ads == ["Ad", "Click"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A,B\nx,1\n1,0\n1,1\n", "line 2, column 'A': 'x' is not a click"),
        ("A,B\n1,0\n1,2\n0,0\n", "line 3, column 'B': '2' is not a click"),
        ("A,B\n1,0\n1,1\n3,1\n", "line 4, column 'A': '3' is not a click"),
        ("A,B\n1,0\n1\n", "line 3, column 'B': an empty cell"),
        ("A,B,C\n1,0,x\n1,0,x\n1,0,1\n", "line 2, column 'C': 'x' is not a click"),
        ("A,B,A\n1,0,0\n", "'A' names two ads"),
        (f"A,{'B' * 257}\n1,0\n", "over the limit of 256 characters"),
    ],
)
def test_a_fault_is_named(refusal, text, said):
    assert said in refusal(text)
