"""A study imports torch only if a model needs it, and limits its threads only during a step."""

import os
import subprocess
import sys


def test_study_of_dense_layers_and_circuits_does_not_import_torch(tmp_path):
    (tmp_path / "s.qtl").write_text(
        """model m { features pca(3); layer a { dense 3, tanh }; qubits 3; encode angle(ry)
          layer b { real_amplitudes }; layer c { real_amplitudes }; measure Z(live); head linear }
        study s { start m; train digits, steps=2; freeze a, b; train digits(train=20), steps=9; test digits }"""
    )
    script = (
        "import sys; from qtlc.cli import main; assert main(['run', 's.qtl']) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


def test_torch_imported_during_a_step_has_one_thread_until_the_step_ends():
    script = """from qtlc.study.execution.job_executor import _limit_torch_threads
import os
with _limit_torch_threads():
    import torch
    step_thread_count = torch.get_num_threads()
print(step_thread_count, torch.get_num_threads(), os.environ["OMP_NUM_THREADS"])"""
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, check=True, capture_output=True, text=True)
    assert result.stdout.split() == ["1", "3", "3"]
