from xml.etree import ElementTree

from lpjax._tabulate import html_table, text_table


def test_cells_stay_text_and_whole_in_any_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    rows = [("[red]a[/b]", 1, "x " * 200 + "y"), ("  :smile:", 22, "\x1b[2J\n"), ("漢字", "", "")]
    assert text_table(["[b]", "n", ""], rows, "<><").split("\n") == [
        "[b]          n",
        "[red]a[/b]   1  " + "x " * 200 + "y",
        "  :smile:   22  \\x1b[2J\\n",
        "漢字",
    ]
    assert text_table(["a", "b"], [("漢字", 1)], "<>") == "a     b\n漢字  1"  # Each is two wide.


def test_every_part_of_an_html_table_is_escaped():
    texts = ["<i>", "a & b", "<script>", "</table>"]
    page = html_table(texts[0], [texts[1]], [[texts[2]]], "<", footer=texts[3])
    assert list(ElementTree.fromstring(page).itertext()) == texts
