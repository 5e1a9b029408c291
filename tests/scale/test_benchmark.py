import json

from benchmarks.__main__ import main


def test_the_scale_rows_run_and_the_stream_is_accurate(tmp_path):
    rows = ["--only=stream", "--only=diag fit: 10 × classes"]
    assert main(["configs/bench-scale.toml", "--toy", "--out", str(tmp_path), *rows]) == 0
    (path,) = tmp_path.glob("*.json")
    assert [row["correct"] for row in json.loads(path.read_text(encoding="utf-8"))["rows"]] == [True, True]
