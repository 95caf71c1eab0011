import pytest

from lib.annotations.points import read_points
from lib.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        " ,X,Y\n1,1234.5,20\n2,7.125,30\n",
        "\ufeffy;x\r\n20;1234,5\r\n30;7,125\r\n;\r\n",
        "x\ty\tclass\n1234.5\t20\ta\n7.125\t30\ta",
        'Points\nX,Y\n"1,234.5",20\n7.125,30',
        "X;Y\n1.234,5;20\n7,125;30",
    ],
)
def test_points_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_points(tmp_path / "p.csv").tolist() == [[1234.5, 20], [7.125, 30]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4", "no column 'x' and 'y'"),
        ("X,Y\n", "no points"),
        (",X,Y\n1,5,5\n2,,\n3,6,6", "line 3: '' is not a number"),
        ("X,Y\n5,nan", "'nan' is not a number"),
        ('X,Y\n"1,234",5', "is the comma in '1,234' a decimal mark"),
        ("X;Y\n3.033;50", "is the dot in '3.033' a decimal mark"),
        ("X,Y\n5,5\n500,5", "outside the slide"),
    ],
)
def test_doubtful_points_get_their_cause(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / "p.csv", (100, 100))
