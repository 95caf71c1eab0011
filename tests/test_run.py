import pytest

from lib.discovery import find_slides
from lib.errors import InputError
from lib.run import Run
from lib.sheet import Entry


def test_slides_of_one_name_are_kept_apart_and_keep_their_names(tmp_path, study):
    run = Run(tmp_path / "run")
    run.save_study(study)
    run.save_entries(run.entries_with([Entry(tmp_path / "z" / "a.svs"), Entry(tmp_path / "all.ome.tif")]))
    entries = run.entries_with([Entry(tmp_path / "A.ndpi"), Entry(tmp_path / "z" / "a.svs")])
    assert [entry.name for entry in entries] == ["a", "all_2", "A_2"]
    assert run.study() == study


def test_a_slide_shares_the_case_of_its_reference(tmp_path):
    entries = Run(tmp_path).entries_with([Entry(tmp_path / "ihc.svs", reference="HE.svs"), Entry(tmp_path / "he.svs")])
    assert [(entry.reference, entry.case) for entry in entries] == [("he", "he"), ("", "he")]


def test_naming_a_slide_again_keeps_the_users_edits(tmp_path, study):
    run = Run(tmp_path / "run")
    run.save_study(study)
    run.save_entries([Entry(tmp_path / "a.svs", case="P7", split="val", mpp=1.0)])
    (entry,) = run.entries_with([Entry(tmp_path / "a.svs", mpp=2.0)])
    assert (entry.case, entry.split, entry.mpp) == ("P7", "val", 2.0)


@pytest.mark.parametrize("name", ["slides.csv", "study.toml"])
def test_a_folder_with_the_users_own_files_is_not_written_over(tmp_path, study, name):
    (tmp_path / name).write_text("# the format is my own")
    with pytest.raises(InputError, match="name a new folder"):
        Run(tmp_path).save_study(study)
    assert (tmp_path / name).read_text() == "# the format is my own"


def test_a_cell_emptied_in_a_sheet_is_emptied_in_the_run(tmp_path):
    run = Run(tmp_path / "run")
    (tmp_path / "a.png").touch()
    for text in ("slide,mpp,signal,stain,split\na.png,2,green,GS,val\n", "slide,mpp,signal,split\na.png,,,\n"):
        (tmp_path / "s.csv").write_text(text)
        run.save_entries(run.entries_with(find_slides([tmp_path / "s.csv"], None, True)))
    (entry,) = run.entries()
    assert (entry.mpp, entry.signal, entry.stain, entry.split) == (None, "", "GS", "val")
