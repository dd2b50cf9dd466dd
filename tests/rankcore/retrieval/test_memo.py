import concurrent.futures
import threading

from rankcore.retrieval.memo import lazy


def test_a_lazy_value_is_computed_once_and_waits_for_no_other_instances():
    both = threading.Barrier(2, timeout=10)

    class Request:
        @lazy
        def value(self):
            return [both.wait()]

    requests = Request(), Request()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(lambda request: request.value, requests)
    assert requests[0].value is first
