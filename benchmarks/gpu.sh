#!/usr/bin/env bash
# Everything that needs a GPU: the checks, then the benchmarks, then the long runs.
# Without a GPU, tests/gpu checks where the tensors are.
# Each step writes OUT/NAME.log. A second call skips the steps that passed, and resumes the training.
set -uo pipefail
[ $# = 3 ] || { echo "usage: benchmarks/gpu.sh OUT FOLDER_OF_JPEGS CIFAR10_FOLDER" >&2; exit 2; }
out=$(realpath -m "$1") photos=$(realpath "$2") cifar=$(realpath "$3")
python=${PYTHON:-python3} status=0
mkdir -p "$out" && cd "$(dirname "$0")/.." || exit
export PYTHONPATH=$PWD/core${PYTHONPATH:+:$PYTHONPATH}

step() {
    local name=$1
    shift
    [ -e "$out/$name.passed" ] && return
    if "$python" -m "$@" >"$out/$name.log" 2>&1; then
        touch "$out/$name.passed" && echo "passed: $name"
    else
        status=1 && echo "FAILED: $name" && tail -n 5 "$out/$name.log"
    fi
}
job() { step "$1" dcorlab.cli run - --out "$out/runs/$1" <<<"{device: gpu, $2}"; }

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")' || exit
step doctor dcorlab.cli doctor
step kernels pytest -q tests/stats/test_kernels.py
for kind in compare information gradcam neighbors diff; do
    job $kind "kind: $kind, dataset: shapes4, models: [resnet18:random, resnet50:random], samples: 256"
done
job dependence "kind: dependence, dataset: shapes4, models: [resnet18:random], samples: 512"
job components "kind: components, dataset: shapes4, models: [resnet18:random], samples: 2000"
job train "kind: train, preset: shapes4-adversarial-tuned"
job finetune "kind: finetune, preset: shapes4-finetune"
job robustness "kind: robustness, preset: shapes4-robustness-tuned"
job disentangle "kind: disentangle, preset: shapes4-disentangle-tuned"

step statistics benchmarks.dcor_speed heatmap pair dimensions loss --device cuda
DCORLAB_FUSED=1 step statistics-fused benchmarks.dcor_speed heatmap pair dimensions loss --device cuda
step networks benchmarks.training networks
step game-step benchmarks.training step
step extraction benchmarks.extraction jpeg --folder "$photos" --device cuda --precision bfloat16
step large-preset benchmarks.training preset shapes4-large-adversarial
step cifar-preset benchmarks.training preset cifar10-self-supervised-tuned --data "$cifar"

step full-robustness dcorlab.cli reproduce robustness --size full --seeds 1 --data "$cifar" --out "$out/tables"
for preset in baseline adversarial convergence convergence-linear simclr vicreg self-supervised; do
    job large-$preset "kind: train, preset: shapes4-large-$preset"
done
exit $status
