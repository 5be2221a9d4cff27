import json
import sys

import numpy as np

from rbm_tf.cli.tables import print_rows

TITLE = "[red]é[/red] :smile: \x1b[2J\x9b\n"
ROWS = [{"title": TITLE, "mean_score": np.float32(0.5), "rating": float("nan")}]


def test_piped_rows_are_exact_json_without_control_characters(capsys):
    print_rows("Results", ROWS)
    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line) == {"title": TITLE, "mean_score": 0.5, "rating": None}


def test_terminal_output_escapes_markup_and_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    print_rows("[bold]Results", ROWS)
    print_rows("Explanation", [])
    output = capsys.readouterr().out
    for text in (
        "[bold]Results",
        r"[red]é[/red] :smile: \x1b[2J\x9b\n",
        "0.500",
        "Explanation: none",
    ):
        assert text in output
