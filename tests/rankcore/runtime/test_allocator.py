"""A caller's own settings of the collector outlast a call."""

import gc

import pytest

from rankcore.runtime import allocator


@pytest.mark.parametrize(
    ("own", "within"), [(700, allocator.YOUNG_OBJECTS), (0, 0), (10**6, 10**6)]
)
def test_garbage_is_collected_rarely_only_within_a_call_even_one_that_fails(own, within):
    usual = gc.get_threshold()
    gc.set_threshold(own)
    try:
        with pytest.raises(KeyError), allocator.collecting_rarely():
            with allocator.collecting_rarely():
                pass
            assert gc.get_threshold()[0] == within
            raise KeyError
        assert gc.get_threshold() == (own, *usual[1:])
    finally:
        gc.set_threshold(*usual)
