import shutil
import struct

from support.programs import add_stats, cli, cli_json


def test_plot_draws_one_png_for_each_metric_inside_the_run(run):
    add_stats(run, {"val/loss": 0, "../#<b>&": -1e308, "x" * 300: 1, "text": "no"})
    add_stats(run, {"../#<b>&": 1e308, "val/loss": {"$float": "inf"}})
    assert len(cli_json("plot", run)) == 4
    pictures = {path.name: path.read_bytes() for path in (run / "plots").iterdir()}
    assert {"loss.png", "val%2Floss.png"} < set(pictures)
    assert all(picture.startswith(b"\x89PNG") for picture in pictures.values())
    assert len(set(pictures.values())) == 4


def size_of(picture):
    return struct.unpack(">II", picture[16:24])


def test_runs_metrics_smoothing_and_marks_each_change_the_picture(run, tmp_path):
    def drawn(*words):
        assert cli_json("plot", *words, "--out", "a.png", cwd=tmp_path) == ["a.png"]
        return (tmp_path / "a.png").read_bytes()

    shutil.copytree(run, tmp_path / "other")
    add_stats(run, {"loss": 0.1, "accuracy": 1})
    loss = ("run", "--metric", "loss")
    pictures = [drawn(*loss), drawn(*loss, "--smooth", 0.5), drawn(*loss, "other"), drawn("run")]
    assert drawn(*loss) == pictures[0]
    assert size_of(pictures[3])[1] > size_of(pictures[0])[1]  # It has two panels.
    cli("prune", run, "--keep-last", 1)
    pictures.append(drawn(*loss))
    add_stats(run, {"text": "only the mark is new"}, resumed=True)
    pictures.append(drawn(*loss))
    assert len(set(pictures)) == 6


def test_several_runs_are_drawn_beside_them_and_not_into_one(run, tmp_path):
    assert cli_json("plot", "run", "run@1", cwd=tmp_path) == ["plots/loss.png"]
    assert not (run / "plots").exists()


def test_what_cannot_be_drawn_is_refused_before_any_picture(run, tmp_path):
    assert (
        'did you mean "loss"?'
        in cli("plot", run, "--metric", "loss", "--metric", "los", code=2).stderr
    )
    for smoothing in (1, -0.1, "nan"):
        assert "below 1" in cli("plot", run, "--smooth", smoothing, code=2).stderr
    assert "1 to 8 runs" in cli("plot", *[run] * 9, code=2, cwd=tmp_path).stderr
    cli("plot", run, tmp_path / "nowhere", code=3, cwd=tmp_path)
    add_stats(run, {f"m{number}": 1 for number in range(12)})
    assert "name some" in cli("plot", run, "--out", tmp_path / "all.png", code=2).stderr
    assert not list(tmp_path.rglob("*.png"))
