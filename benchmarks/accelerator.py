"""Checks a new machine without a network: parity with PyTorch, then speed.

    python -m benchmarks.accelerator [options of benchmarks.speed]

The weights are random. Each step is a process of its own, since only one
at a time can hold a TPU.
"""

import os
import subprocess
import sys

from benchmarks import meters, shapes

RANKJAX = "import sys; from rankjax.cli import main; sys.exit(main())"


def _python(*arguments: str) -> bool:
    print(f"\n== {' '.join(arguments).replace(f'-c {RANKJAX}', 'rankjax')}", flush=True)
    return subprocess.run([sys.executable, *arguments], check=False).returncode == 0


def main() -> None:
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    has_peers = meters.on_cpu() or meters.evaluate_apart("torch", "cuda.is_available()") == "True"
    print(f"JAX has {meters.evaluate_apart('jax', 'devices()')}.")
    if not has_peers:
        print("PyTorch cannot use them, so no peer is timed.")
    passed = [
        _python(
            *("-c", RANKJAX, "--mode=parity", f"--config={config}"),
            f"--config.model.backbone={shapes.random_backbone(name)}",
        )
        for config, name in [("uia_esci", "minilm"), ("unitrec_news", "bart-small")]
    ]
    options = ["--rounds=3", *["--peers="] * (not has_peers), *sys.argv[1:]]
    passed.append(_python("-m", "benchmarks.speed", *options))
    print("\nAll checks hold." if all(passed) else "\nA check failed; see above.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
