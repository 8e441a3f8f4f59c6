"""The cells, labels, steps and reports of elaborated studies."""

from importlib.resources import files

import pytest

from qtlc.components.optimizers.adam import Adam
from qtlc.components.optimizers.sgd import Sgd
from qtlc.data.sources.builtin import Digits
from qtlc.elaborate import load, loads
from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.data import Data, SampleCount
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.layers import Layer
from qtlc.ir.reports import Compare, PositiveTransfer, Scope
from qtlc.ir.steps import LayerUpdate, RateSchedule, Start, Test, Train
from tests.elaborate.helpers import MODEL_SOURCE, build_study


@pytest.fixture(scope="module")
def low_data():
    return load(files("qtlc.specs") / "low_data.qtl").study("low_data")


def list_test_names(study):
    return [[step.name for step in cell.steps if isinstance(step, Test)] for cell in study.cells]


def test_the_low_data_study_has_the_papers_runs_and_weights(low_data):
    assert len(low_data.cells) * low_data.seeds == 5040
    models = {cell.labels[1:3]: cell.steps[0].model for cell in low_data.cells}
    counts = [models[n, f"QCNN-{pooling}"].circuit.num_weights for n in "34" for pooling in "NZG"]
    assert counts == [45, 51, 63, 60, 68, 84]
    assert len({id(cell.steps[0]) for cell in low_data.cells}) == 10


def test_each_cell_gets_its_own_values(low_data):
    targets = {"I": ("5", "7"), "II": ("1", "2")}
    for cell in low_data.cells:
        task, n, _, m, size = cell.labels
        assert cell.steps[-2].data.classes == targets.get(task, ("0", "8"))
        assert cell.steps[-2].data.train == SampleCount(int(size), at_most=True)
        freezes = [step.selectors[0].number for step in cell.steps if getattr(step, "action", "") == "freeze"]
        assert freezes == ([] if m == n else [int(n) - int(m)])


def test_swept_name_in_a_report_refers_to_its_axis(low_data):
    assert [report.scope.where for report in low_data.reports[2:7]] == [
        (("net", ("QCNN-N", "QCNN-Z", "QCNN-G")),),
        *[()] * 2,
        *[PositiveTransfer("m", "n", True, (("size", ("40",)),))] * 2,
    ]


def test_a_sweep_may_depend_on_an_earlier_one():
    study = build_study("sweep a = [1, 2]; sweep b = a..2; start net; test digits")
    assert [cell.labels for cell in study.cells] == [("1", "1"), ("1", "2"), ("2", "2")]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ('[big: 1, "B-2": 2, 0.001, "x y", none, [0, 8]]', ("big", "B-2", "0.001", "x y", "none", "[0, 8]")),
        ("[zx, relu, tanh, net(3), adam(0.1)]", ("zx", "relu", "tanh", "net", "adam")),
        ("[net(2), net(k=3), adam(0.1), adam(0.2)]", ("net(2)", "net(k=3)", "adam(0.1)", "adam(0.2)")),
        ("[first(1), first(2), hidden[0], all]", ("first(1)", "first(2)", "hidden[0]", "all")),
    ],
)
def test_sweep_values_get_default_labels(values, labels):
    assert build_study(f"sweep v = {values}; start net; test digits").axes[0].labels == labels


def test_a_report_may_name_a_label_or_its_value():
    body = "sweep size = [few: 40, many: 400]; sweep k = [2, 3]; start net(k); test digits(train=size)"
    study = build_study(f"{body}; report compare(size, few), compare(size, 400, where=[k: [2, 3]], metric=f1)")
    assert study.reports == (
        Compare(Scope(DEFAULT_METRIC), "size", "few"),
        Compare(Scope("f1", (), (("k", ("2", "3")),)), "size", "many"),
    )


def test_test_statement_has_the_same_name_in_every_cell():
    body = """
        sweep set = [a: digits(classes=[0, 1]), b: digits(classes=[2, 3])]
        start net
        if set == digits(classes=[2, 3]) { test set; test digits } else { test digits }
        test set
        for each in [mnist, digits] { test each }
        test set, name="mnist"
    """
    assert list_test_names(build_study(body)) == [
        ["digits", "set 2", "mnist 2", "digits 2", "mnist"],
        ["set", "digits", "set 2", "mnist 2", "digits 2", "mnist"],
    ]


def test_train_takes_every_argument():
    body = """let settings = [optimizer: sgd(0.1, 0.5), batch: 4]
        start net
        train digits(classes=0..1, validation=9), **settings, steps=7, decay=step(2), rates=[head: 10, "hidden[1]": 2],
          best=loss, device=simulator(100, [cx: [dephasing(0.1), bit_flip(0.2)]], 0.3)
        train digits"""
    start, train, default_train = build_study(body).cells[0].steps
    data = Data(Digits(), classes=("0", "1"), validation=SampleCount(9))
    device = Simulator(100, (Channel("cx", "dephasing", 0.1), Channel("cx", "bit_flip", 0.2)), 0.3)
    assert train == Train(data, Sgd(0.1, 0.5), 4, 7, None, RateSchedule("step", 2), train.rates, "loss", device)
    selections = [(start.model.resolve_selectors((selector,)), rate) for selector, rate in train.rates]
    assert [(selection.head, selection.layers, rate) for selection, rate in selections] == [
        (True, (), 10),
        (False, (Layer("hidden", 1),), 2),
    ]
    assert default_train == Train(Data(Digits()), Adam(backbone_rate_scale=0.01), epochs=None)


@pytest.mark.parametrize(
    ("selection_text", "layers"),
    [
        ("hidden", ["hidden[0]", "hidden[1]"]),
        ("hidden[1], output", ["hidden[1]", "output[0]"]),
        ("[hidden[i] for i in 0..0] + [last(1)]", ["hidden[0]", "output[0]"]),
        ("chosen", ["output[0]"]),
        ("first(0)", []),
    ],
)
def test_layers_and_values_have_separate_namespaces(selection_text, layers):
    preamble = MODEL_SOURCE + "let hidden = [4, 2]; let chosen = [output]"
    start, freeze, _ = build_study(f"start net; freeze {selection_text}; test digits", preamble).cells[0].steps
    assert list(map(str, start.model.resolve_selectors(freeze.selectors).layers)) == layers


def test_a_layer_may_be_called_head():
    preamble = "model m { layer head { dense 2 }; head linear }"
    start, freeze, _ = build_study("start m; freeze head; test digits", preamble).cells[0].steps
    selection = start.model.resolve_selectors(freeze.selectors)
    assert selection.head
    assert selection.layers == (Layer("head"),)


def test_keep_lets_a_circuit_grow_and_shrink():
    preamble = """model q(n) {
        dense n; qubits n; encode angle
        for i in 1..log2(n) { layer stage { conv su4; pool zx } }
        measure Z(live); head linear
    }"""
    steps = (
        build_study("start q(4); start q(8), keep=stage; start q(2), keep=stage; test digits", preamble).cells[0].steps
    )
    assert [step.model.circuit.num_qubits for step in steps if isinstance(step, Start)] == [4, 8, 2]


def test_part_can_contain_study_statements():
    preamble = MODEL_SOURCE + "part adapt(set, k=1) { freeze first(k); train set; test set }"
    study = build_study("start net; adapt(mnist, 2)", preamble)
    assert [type(step) for step in study.cells[0].steps] == [Start, LayerUpdate, Train, Test]
    assert list_test_names(study) == [["mnist"]]


def test_study_can_share_a_model_name_or_be_conditional():
    spec = loads(
        MODEL_SOURCE + "study net { start net; test digits }\nif false { study other { start net; test digits } }"
    )
    assert spec.study_names == ("net",)


@pytest.mark.parametrize(
    ("body", "seed_count"),
    [
        ("start net; train digits; test digits", 1),
        ("tune k = [2, 3]; start net(k); train digits; test digits", 1),
        ("sweep k = [2, 3]; start net(k); train digits; test digits", 5),
        ("start net; train digits; test digits; controls", 5),
        ('start net; train digits; test digits; test digits, name="again"; report compare(test)', 5),
        ("sweep k = [2, 3]; seeds 1; start net(k); train digits; test digits", 1),
    ],
)
def test_a_study_that_compares_has_five_seeds_by_default(body, seed_count):
    assert build_study(body).seeds == seed_count
