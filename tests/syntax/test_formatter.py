"""The formatter, and the `qtlc fmt` command."""

from importlib.resources import files

import pytest

from qtlc.cli import main
from qtlc.syntax.formatter import format_text

UNFORMATTED = """\ufeff

let   a=[ x :1,"y":-2^ 2 ]#note  \r
data d( n = 2 )=digits( classes = 0 .. n-1 )
model m{


\t# inside
      qubits 2;weights t [ 2 ]
 rx( - t[0]*2 )0
scale -1
cx 0 ,  # control
1
for i in[ 0,1 ]{if not(i==0)and true{h(1)[0]}
else{ freeze[ a [0] ] }}

}
study s{train d,** a,batch = 1. .. 3
sweep k=[
1,
    [2,
3],
]}
"""
FORMATTED = """let a = [x: 1, "y": -2^2]  #note
data d(n=2) = digits(classes=0..n - 1)
model m {
  # inside
  qubits 2; weights t[2]
  rx(-t[0] * 2) 0
  scale -1
  cx 0,  # control
    1
  for i in [0, 1] { if not (i == 0) and true { h(1) [0] }
    else { freeze [a[0]] } }
}
study s { train d, **a, batch=1. ..3
  sweep k = [
    1,
    [2,
      3],
  ] }
"""


def test_formatter_normalizes_whitespace_and_preserves_comments():
    assert format_text(UNFORMATTED, "messy") == FORMATTED == format_text(FORMATTED, "tidy")
    assert format_text("\n\n", "empty") == ""


@pytest.mark.parametrize("name", ["quickstart", "circuits", "low_data", "post_variational"])
def test_shipped_specs_are_restored_after_removing_indentation(name):
    text = (files("qtlc.specs") / f"{name}.qtl").read_text(encoding="utf-8")
    assert format_text("\n".join(line.lstrip() for line in text.splitlines()), name) == text


def test_fmt_rewrites_in_place_unless_checking(tmp_path):
    path = tmp_path / "a.qtl"
    path.write_text("let a=1")
    path.chmod(0o600)
    mode = path.stat().st_mode
    assert main(["fmt", "--check", str(path)]) == 2
    assert path.read_text() == "let a=1"
    assert main(["fmt", str(path)]) == main(["fmt", "--check", str(path)]) == 0
    assert (path.read_text(), path.stat().st_mode) == ("let a = 1\n", mode)


def test_fmt_changes_no_file_if_one_has_a_syntax_error(tmp_path, capsys):
    texts = {tmp_path / "a.qtl": "let a=1", tmp_path / "b.qtl": "let b=2**3"}
    for path, text in texts.items():
        path.write_text(text)
    assert main(["fmt", *map(str, texts)]) == 2
    assert "b.qtl:1:8" in capsys.readouterr().err
    assert {path: path.read_text() for path in texts} == texts
