"""EngageRec: which Reddit conversation a user joins next."""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

from rankcore.data import download, streams
from rankcore.data.sources import Dropped
from rankcore.errors import UserError
from rankcore.io import files
from unitrec_jax.config import UnitrecData
from unitrec_jax.data.corpus import Builder, Corpus, Impression
from unitrec_jax.data.readers.base import Reader

URL = "https://github.com/zxshamson/dy-conv-rec/raw/master/Datafiles/"
PERIODS = ("201501", "201502", "201503", "201504", "201505_valid", "201505_test")
ROOT = "null"
# The authors' rules, in order. The last of LINKS also mangles prose, as theirs does.
LINKS = (r"http://\S+", r"https://\S+", r"www.\S+", r"\S+.com")
REWRITES = (
    ("&amp;", " and "),
    ("&lt;", "<"),
    ("&gt;", ">"),
    (r"[*~]", ""),
    (r"([\^ _-])\1+", r"\1"),
    (r"#( #)+", "#"),
    (r"#+", "#"),
    (r"\.{4,}", "..."),
)


class Message(NamedTuple):
    """A post or a reply, as one line of the files has it."""

    conversation: str
    name: str
    parent: str
    text: str
    user: str
    time: float


def clean(text: str, has_links: bool = False) -> str:
    text = text.strip()
    if has_links:
        text = re.sub(r"Https?://|Www\.", lambda match: match[0].lower(), text)
        for link in LINKS:
            text = re.sub(link, "URL", text)
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _files(data: UnitrecData) -> dict[str, files.Path]:
    return download.locate(
        data.path, "engage", URL, [f"{data.subreddit}_{p}.data" for p in PERIODS]
    )


def fingerprint(data: UnitrecData) -> dict[str, str]:
    return files.fingerprint(_files(data))


def _parse(
    paths: Iterable[files.Path], encoding: str
) -> tuple[list[Message], dict[str, list[str]]]:
    """Return the message lines, and the users who later join each conversation."""
    messages, joiners = [], {}
    for path in paths:
        for where, fields in streams.tab_fields(path, encoding, (2, 9)):
            if len(fields) == 2:
                joiners[fields[0]] = fields[1].split()
                continue
            conversation, name, parent, raw, normalised, user, time, _, _ = fields
            if not re.fullmatch(r"\d+(\.\d*)?", time):
                raise UserError(f"{where}: {time!r} is not a Unix time.")
            text = clean(raw, "<URL>" in normalised)
            messages.append(Message(conversation, name, parent, text, user, float(time)))
    return messages, joiners


def _chains(lines: list[Message], dropped: Dropped) -> list[list[Message]]:
    """Return, for each usable message, the path from its thread's root down to it."""
    messages = {message.name: message for message in reversed(lines)}  # The first line wins.
    dropped.note("repeated messages", len(lines) - len(messages))
    roots = {m.conversation: m for m in messages.values() if m.parent == ROOT and m.text.strip()}
    chains = []
    for name in dict.fromkeys(message.name for message in lines):
        message = messages[name]
        if message.text.strip() and (root := roots.get(message.conversation)):
            # An emptied reply is skipped. A reply whose parent is missing hangs from the root.
            path = {}
            while message is not root and message.name not in path:
                path[message.name] = message
                message = messages.get(message.parent, root)
            chains.append([root, *(m for m in reversed(path.values()) if m.text.strip())])
    dropped.note("messages that are empty or have no root", len(messages) - len(chains))
    return chains


def _entry(builder: Builder, name: str, messages: list[Message]) -> int:
    return builder.entry(name, *(message.text for message in messages))


def _add_training(builder: Builder, chains: list[list[Message]]) -> dict[str, list[int]]:
    """Add the training impressions, and return all of each user's turns."""
    by_user = collections.defaultdict(list)
    for chain in sorted(chains, key=lambda chain: chain[-1].time):
        by_user[chain[-1].user].append(chain)
    turns, pool = {}, list[int]()
    for user, posts in by_user.items():
        turns[user] = [_entry(builder, f"turn:{c[-1].name}", [c[0], *c[1:][-2:]]) for c in posts]
        targets = max(1, len(posts) // 5) if len(posts) > 1 else 0
        first = len(pool)
        pool += [
            _entry(builder, c[-1].name, c[:-1]) for c in posts[len(posts) - targets :] if len(c) > 1
        ]
        if len(pool) > first:
            builder.add(
                "train",
                Impression(user, user, turns[user][:-targets], pool, range(first, len(pool))),
            )
    return turns


def read(data: UnitrecData) -> Corpus:
    *training, valid, test = _files(data).values()
    builder = Builder()
    turns = _add_training(builder, _chains(_parse(training, data.encoding)[0], builder.dropped))
    for split, path in [("valid", valid), ("test", test)]:
        messages, joiners = _parse([path], data.encoding)
        sizes = collections.Counter(message.conversation for message in messages)
        pool, joined = list[int](), collections.defaultdict(list)
        for message in messages:
            users = [
                user
                for user in dict.fromkeys(joiners.get(message.conversation, ()))
                if user in turns
            ]
            if sizes[message.conversation] == 1 and users and message.text.strip():
                for user in users:
                    joined[user].append(len(pool))
                pool.append(_entry(builder, f"{split}:{message.conversation}", [message]))
        for user, positives in joined.items():
            builder.add(split, Impression(user, user, turns[user], pool, positives))
    return builder.finish()


READER = Reader(
    fingerprint,
    read,
    clean,
    "engageRec",
    counts_stop_words=True,
    pooled=True,
)
