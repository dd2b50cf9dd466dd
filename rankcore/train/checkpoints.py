"""Orbax checkpoints of a phase in progress. They restore on any number of devices."""

from typing import Any

import jax
import orbax.checkpoint as ocp

from rankcore.errors import RunError
from rankcore.io import files
from rankcore.runtime import devices, hosts, progress
from rankcore.train import optimizer

KEPT = 2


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
            cause = str(error).split(" [")[0].rpartition(": ")[2]
            raise RunError(
                f"Could not write a checkpoint to {self._folder}: {cause}. "
                "If the disk is full, free some space. The same command then resumes."
            ) from None

    def restore(self, params: devices.Params) -> tuple[int, optimizer.State, dict[str, Any]] | None:
        """The newest sound checkpoint of a model shaped like `params`, if there is one."""
        target = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=devices.sharding()),
            jax.eval_shape(optimizer.initial_state, params),
        )
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(target), notes=ocp.args.JsonRestore()
        )
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._manager.restore(step, args=items)
                if restored.notes["checksum"] == devices.checksum(restored.state):
                    return step, restored.state, restored.notes
                cause = "wrong checksum"
            except jax.errors.JaxRuntimeError:
                raise  # The device's fault, not the checkpoint's.
            except Exception as error:  # Damage surfaces as any of many error types.
                cause = type(error).__name__
            self._set_aside(step, cause)
        return None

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
