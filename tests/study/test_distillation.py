"""Tests `teacher` and `train distill=` through whole studies."""

from pathlib import Path

import pytest
import torch

from qtlc.data import SearchPaths, load_splits
from qtlc.data.sources.builtin import Digits
from qtlc.diagnostics import UserError
from qtlc.ir.data import Data, SampleCount
from qtlc.store.checkpoint import load_checkpoint
from tests.study_helpers import run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")

DECLARATIONS = """
data many = digits(classes=[8, 5, 3, 1], train=80)
data few = digits(classes=[1, 3, 8], train=12)
model large { features standardize; head linear }
model small { head linear }
model kernel { head svm }
model compressor { features pca(2); qubits 2; encode angle(ry); measure Z(live); head linear; loss compress(0) }
"""
TEACHER = "start large; train many; teacher"
STUDENT = "start small; train few, steps=3, distill=soft_labels; test few"


def run_study(body, declarations=""):
    return run_spec_text(f"{DECLARATIONS}{declarations}\nstudy s {{ {body} }}")


def load_head(path):
    arrays = load_checkpoint(path).get_arrays("head")
    return [torch.tensor(arrays[name], dtype=torch.float64, requires_grad=True) for name in ("weight", "bias")]


def test_weights_match_a_torch_loop_with_classes_matched_by_name():
    rows = run_study("""
        start small; train many, steps=20; test many; teacher
        start small; train few, optimizer=sgd(0.1), steps=1; test few
        train few, optimizer=sgd(0.1), steps=5, distill=soft_labels(temperature=3, weight=0.7); test few
    """)
    teacher_path, initial_path, final_path = rows.checkpoint
    train = load_splits(Data(Digits(), ("1", "3", "8"), train=SampleCount(12)), 0, SearchPaths(Path())).train
    inputs = torch.tensor(train.to_array(), dtype=torch.float64).flatten(1)
    class_indices = [load_checkpoint(teacher_path).classes.index(name) for name in train.classes]
    teacher_logits = torch.nn.functional.linear(inputs, *load_head(teacher_path)).detach()[:, class_indices]
    parameters = load_head(initial_path)
    for _ in range(5):
        logits = torch.nn.functional.linear(inputs, *parameters)
        divergence = torch.nn.functional.kl_div(
            (logits / 3).log_softmax(1), (teacher_logits / 3).softmax(1), reduction="batchmean"
        )
        loss = 0.3 * torch.nn.functional.cross_entropy(logits, torch.tensor(train.labels)) + 0.7 * 9 * divergence
        gradients = torch.autograd.grad(loss, parameters)
        parameters = [parameter - 0.1 * gradient for parameter, gradient in zip(parameters, gradients, strict=True)]
    torch.testing.assert_close(load_head(final_path), parameters, atol=1e-5, rtol=0)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_zero_weight_equals_training_without_a_teacher(optimizer):
    rows = run_study(f"""
        seeds 1; sweep soft = [plain: none, distilled: soft_labels(weight=0)]
        {TEACHER}; start small; train few, optimizer={optimizer}, steps=3, distill=soft; test few
    """)
    torch.testing.assert_close(*map(load_head, rows.checkpoint), atol=1e-4, rtol=0)


def test_saved_teacher_equals_the_trained_teacher_and_is_checked_for_leakage():
    teacher_path, student_path = run_study(f"{TEACHER}; test many; {STUDENT}").checkpoint
    expected = load_head(student_path)
    Path("large.safetensors").write_bytes(teacher_path.read_bytes())
    body = f'teacher saved("large.safetensors"); {STUDENT}'
    torch.testing.assert_close(load_head(run_study(body).checkpoint[0]), expected, atol=0, rtol=0)
    with pytest.raises(UserError, match="was trained on"):
        run_study(f"tune rate = [0.1, 0.2]; {body.replace('steps=3', 'steps=3, optimizer=adam(rate)')}")


def test_teacher_trained_on_validation_samples_is_refused():
    with pytest.raises(UserError, match=r"would be trained on .* validation sample"):
        run_study(
            f"{TEACHER}; start small; train held, distill=soft_labels; test held",
            "data held = digits(classes=[1, 3, 8], train=12, validation=6)",
        )


def test_folds_and_tuning_exclude_held_out_samples_from_the_teacher():
    student = STUDENT.replace("soft_labels", "soft_labels(weight=share)")
    rows = run_study(f"folds 2; tuning folds=2; tune share = [0.2, 0.8]; {TEACHER}; {student}")
    assert len(rows) == 2


def test_no_teacher_control_equals_the_student_alone():
    rows = run_study(f"seeds 1; {TEACHER}; {STUDENT}; controls")
    assert list(rows.control) == ["model", "no_teacher", "rbf_svm"]
    assert rows.checkpoint[1] == run_study("start small; train few; test few").checkpoint[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (STUDENT, "`distill` needs a teacher"),
        (f"start large; teacher; {STUDENT}", "needs a trained model"),
        (f"teacher large; {STUDENT}", "untrained model"),
        (f"{TEACHER}; start kernel; train few, distill=soft_labels", "`head svm` is fitted on the labels"),
        (f"{TEACHER}; start compressor; train few, distill=soft_labels", "`loss compress` reads an earlier stage"),
        (f"{TEACHER}; start small; train few, distill=soft_labels, augment=[horizontal_flip]", "with `augment`"),
        (f"{TEACHER}; start small; train fourier([1]), distill=soft_labels", "holds regression targets"),
        ("start large; train few; teacher; start small; train many, distill=soft_labels", "teacher `large` cannot"),
        (f"tune c = [1, 2]; start kernel; train few, head=svm(c=c); teacher; {STUDENT}", "does not calibrate"),
    ],
)
def test_unsupported_distillation_is_refused(body, message):
    with pytest.raises(UserError, match=message):
        run_study(body)
