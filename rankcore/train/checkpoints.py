"""Orbax checkpoints of a phase in progress. They restore on any number of devices."""

import json
import re
from typing import Any

import jax
import orbax.checkpoint as ocp

from rankcore.errors import RunError
from rankcore.io import files
from rankcore.runtime import devices, hosts, progress
from rankcore.train import optimizer

KEPT = 2
# How Orbax and TensorStore report files that are missing, cut short or overwritten.
DAMAGE_TYPES = (FileNotFoundError, KeyError, json.JSONDecodeError, UnicodeDecodeError)
DAMAGE_WORDS = r"DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|FAILED_PRECONDITION|pytree structure error"
ATTEMPTS = 2  # A network disk may deny that a sound file exists, but seldom twice.

Restored = tuple[int, optimizer.State, dict[str, Any]]


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def _cause(error: BaseException) -> str:
    return str(error).split(" [")[0].rpartition(": ")[2] or type(error).__name__


def _is_damage(error: BaseException) -> bool:
    """An error that is not known to mean damage may pass, so it never costs a checkpoint."""
    words = isinstance(error, ValueError) and re.match(DAMAGE_WORDS, str(error))
    return bool(words) or isinstance(error, DAMAGE_TYPES)


class Checkpoints:
    def __init__(self, folder: files.Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, step: int, state: optimizer.State, notes: dict[str, Any]) -> None:
        if step in self._manager.all_steps():
            return
        notes = {**notes, "checksum": devices.checksum(state)}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), notes=ocp.args.JsonSave(notes)
        )
        try:
            self._manager.save(step, args=items, force=True)
        except (ValueError, OSError) as error:  # TensorStore reports I/O faults as ValueError.
            raise RunError(
                f"Could not write a checkpoint to {self._folder}: {_cause(error)}. "
                "If the disk is full, free some space. The same command then resumes."
            ) from None

    def restore(self, params: devices.Params) -> Restored | None:
        """The newest sound checkpoint of a model shaped like `params`; None if none was saved."""
        target = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=devices.sharding()),
            jax.eval_shape(optimizer.initial_state, params),
        )
        damaged: dict[int, str] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            for _ in range(ATTEMPTS):
                found = self._read(step, target)
                if not isinstance(found, str):
                    damaged.pop(step, None)
                    for later, cause in damaged.items():
                        self._set_aside(later, cause)
                    return found
                damaged[step] = found
        if damaged:  # They stay, or the same command would start again from step 0 unasked.
            causes = "; ".join(f"step {step}: {cause}" for step, cause in damaged.items())
            raise RunError(
                f"Every checkpoint in {self._folder} is damaged ({causes}). Restore that folder "
                "from a copy, or delete it to train this phase again from its start."
            )
        return None

    def _read(self, step: int, target: optimizer.State) -> Restored | str:
        """The checkpoint, or how it is damaged."""
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(target), notes=ocp.args.JsonRestore()
        )
        try:
            restored = self._manager.restore(step, args=items)
            expected = restored.notes["checksum"]
        except Exception as wrapped:  # Orbax wraps some errors in a plain Exception.
            error = _root(wrapped)
            if isinstance(error, MemoryError | jax.errors.JaxRuntimeError):
                raise error from None
            if _is_damage(error):
                return type(error).__name__
            raise RunError(
                f"Could not read the checkpoint {self._folder / str(step)}: {_cause(error)}. It is "
                "kept, and the same command tries again. If this lasts, move that folder away."
            ) from None
        if expected != devices.checksum(restored.state):
            return "wrong checksum"
        return step, restored.state, restored.notes

    def _set_aside(self, step: int, cause: str) -> None:
        aside = self._folder.parent / f"{self._folder.name}-damaged-{step}"
        progress.say(
            f"The checkpoint of step {step} is damaged ({cause}) and moves to {aside}. "
            "Falling back to what came before it."
        )
        hosts.agree(True)
        files.remove(aside)
        if hosts.is_lead():
            (self._folder / str(step)).rename(aside)
        hosts.agree(True)
        self._manager.reload()

    def close(self) -> None:
        self._manager.close()
