import pytest

from lib.errors import InputError
from lib.sheet import COLUMNS, Entry, read_sheet, write_sheet


@pytest.mark.parametrize(
    "text",
    [
        "slide,case,split,mpp\nscans/a b.svs,007,val,0.25\n",
        "\ufeffSlide;Case;Split;MPP\r\nscans\\a b.svs;007;Validation;0,25\r\n;;;\r\n",
        "slide\tcase\tsplit\tmpp\nscans/a b.svs\t007\tval\t0.25",
        'My cohort,,,\n\n mpp , slide, case, split\n"0,25", "scans/a b.svs", 007 , VAL\n\n',
        "sep=;\nslide;case;split;mpp;;\n./scans/a b.svs;007;val;2.5E-01;;\n",
    ],
)
def test_sheets_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode())
    assert read_sheet(tmp_path / "s.csv") == [Entry(tmp_path / "scans" / "a b.svs", case="007", split="val", mpp=0.25)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file\na.svs", "no column 'slide'"),
        (b"slide,annotation\na,b", "unknown column 'annotation'"),
        (b"slide,mpp (um)\na,1", "if it is 'mpp'"),
        (b"slide,mpp,mpp\na,1,2", "twice"),
        (b"slide,mpp\na,0,25", "line 2: more cells"),
        (b"slide,mpp\na,40x", "line 2: mpp '40x'"),
        (b"slide,split\na,holdout", "line 2: split 'holdout'"),
        (b"slide,case\n,x", "line 2: the row names no slide"),
        (b"slide\na\n./a", "line 3: a is listed twice"),
        (b"slide\nM\xfcller.svs", "not UTF-8"),
    ],
)
def test_a_doubtful_sheet_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "s.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_sheet(tmp_path / "s.csv")


def test_a_written_sheet_reads_back_and_moves_with_its_folder(tmp_path):
    outside = Entry(
        tmp_path / "a, b.svs", tmp_path / "a.geojson", "1", "H&E", "test", 0.2525, name="a, b", extras={"age": "7"}
    )
    write_sheet(tmp_path / "old" / "s.csv", [outside, Entry(tmp_path / "old" / "c.tif")])
    (tmp_path / "old").rename(tmp_path / "new")
    assert read_sheet(tmp_path / "new" / "s.csv", COLUMNS) == [
        outside,
        Entry(tmp_path / "new" / "c.tif", extras={"age": ""}),
    ]
