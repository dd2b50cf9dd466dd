"""The modes that look after a served workdir: `retrain`, `rollback` and `forget`."""

import os

from rankcore.errors import UserError
from rankcore.io import files
from rankcore.run import locks, relatives, versions
from rankcore.run.workdir import Workdir
from rankcore.runtime import hosts, progress
from rankcore.serving.store import binding
from rankjax import erasure, reporting
from rankjax.cli.flags import Command
from rankjax.server import succession
from rankjax.shop.live import retraining


def _say_served(workdir: Workdir) -> None:
    now = versions.served(workdir.home)
    progress.say(f"{now.home} now serves model {versions.number(now)}: {now / 'report.html'}")


def retrain(command: Command, workdir: Workdir) -> bool:
    _ = workdir.serving  # Names a wrong path, before the lock would make a folder of it.
    if hosts.many() or not files.is_local(workdir.home):
        raise UserError("--mode=retrain is one process, on a workdir in a folder. Copy it to one.")
    home = files.Path(os.path.realpath(workdir.home))  # A link may be repointed meanwhile.
    with locks.for_run(home):
        workdir = versions.served(home, workdir.store_url)
        promoted = retraining.retrain(
            workdir, command.overrides, reporting.write_run, command.force
        )
    if not promoted:
        progress.say("The new model is worse, so nothing has changed. --force would promote it.")
        return False
    erasure.scrub(workdir.home, binding.open_store(workdir).erased())  # Those of the meantime.
    _say_served(workdir)
    return True


def roll_back(command: Command, workdir: Workdir) -> bool:
    _ = workdir.serving
    with locks.for_run(workdir.home):
        versions.roll_back(workdir.home)
    _say_served(workdir)
    return True


def forget(command: Command, workdir: Workdir) -> bool:
    if not command.user_id:
        raise UserError("--mode=forget needs --user_id=ID.")
    # A server that has refused a link's new target still serves the one before.
    former = succession.last_served(workdir.home)
    if former not in (None, os.path.realpath(workdir.home)):
        erasure.forget(versions.served(str(former), workdir.store_url), command.user_id)
    erasure.forget(workdir, command.user_id)
    progress.say(
        "Erased the user. Counts and weights keep what they learnt until the next training. "
        "Your own exports, copies and backups are yours to clean."
    )
    if (workdir / "rerankers").exists() and not relatives.listed(workdir.home):
        progress.say("It does not know where its rerankers lie. Run this on their workdirs too.")
    return True


MODES = {"retrain": retrain, "rollback": roll_back, "forget": forget}
