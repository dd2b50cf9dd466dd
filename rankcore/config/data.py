"""Where a user's tables lie, and how they are spelt."""

import dataclasses
from typing import Literal

from rankcore.config.keys import setting


@dataclasses.dataclass
class Columns:
    """The user's own names for our columns. `event_item_id` defaults to `item_id`."""

    item_id: str = "item_id"
    text: str = "text"
    event_item_id: str | None = None
    task: str = "task"
    request: str = "request"
    user_id: str = "user_id"
    timestamp: str = "timestamp"
    split: str = "split"
    session_id: str = "session_id"
    query: str = "query"
    quantity: str = "quantity"


@dataclasses.dataclass
class DataConfig:
    path: str | None = setting(None, execution=True)
    columns: Columns = dataclasses.field(default_factory=Columns)
    encoding: str = "utf-8"
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    _: dataclasses.KW_ONLY
    quotes: Literal["doubled", "backslash", "none"] | None = None
    renamed_items: Literal["first", "last"] | None = None
    guest_ids: tuple[str, ...] = ()
