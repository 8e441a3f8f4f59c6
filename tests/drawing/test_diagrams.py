"""Tests of circuit diagrams as text, SVG and PNG."""

import io
from importlib.resources import files
from xml.etree import ElementTree

from PIL import Image

import qtlc
from tests.strategies import create_case

CIRCUITS, QUICKSTART = (files("qtlc.specs") / name for name in ("circuits.qtl", "quickstart.qtl"))

EXPECTED_DIAGRAM = """\
             ┌── one[0] ──┐┌ two[0] ┐
q0 ─[ry(x0)]───⊕────[zx]
               │      │
q1 ─[ry(x1)]───┼───[w0..1]─────●
               │               │
q2 ─[ry(x2)]───●────────────[rz(w2)]──[<X>]

inputs (x): 3, weights (w): 3, outputs: 1
depth: 6, gates: 9, on two or more qubits: 4
"""


def test_text_diagram_shows_blocks_layers_and_discarded_wires():
    body = (
        "qubits 3; encode angle(ry); layer one { cx 2, 0; pool zx }; layer two { apply crz, on=chain }; measure X([2])"
    )
    assert qtlc.draw(create_case(f"model random {{ {body} }}").circuit) == EXPECTED_DIAGRAM


def test_wide_diagram_wraps_at_width(run_qtlc):
    text = run_qtlc("draw", CIRCUITS, "--model", "qcnn(n=16)", "--width", 80).out
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("q15 ") > 1
    assert text.count("[su4]") == 16 + 8 + 4 + 1


def test_svg_and_png_show_blocks_and_layers(run_qtlc, tmp_path):
    for name in ("a.svg", "a.PNG"):
        run_qtlc("draw", QUICKSTART, "-o", tmp_path / name)
    texts = [node.text for node in ElementTree.parse(tmp_path / "a.svg").iter("{http://www.w3.org/2000/svg}text")]
    assert (texts.count("su4"), texts.count("zx"), texts.count("stage[2]")) == (13, 7, 1)
    image = Image.open(io.BytesIO((tmp_path / "a.PNG").read_bytes()))
    assert image.format == "PNG"
    assert (0xFD, 0xE3, 0xBD, 0xFF) in {colour for _, colour in image.getcolors(1 << 20)}


def test_circuit_has_svg_representation_for_notebooks():
    assert "stage[0]" in qtlc.load(CIRCUITS).model("qcnn", n=2).circuit._repr_svg_()
