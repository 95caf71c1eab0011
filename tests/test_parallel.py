import threading

import pytest

from lib.parallel import CORE_COUNT, TilePool, map_in_order, on_a_core


def test_all_slides_share_one_thread_for_each_core():
    def thread(_):
        return threading.current_thread()

    threads = {each for _ in range(CORE_COUNT + 1) for each in map_in_order(thread, range(50))}
    assert len(threads | {on_a_core(thread, 0)}) <= CORE_COUNT


def test_no_task_reads_a_slide_after_an_error_has_closed_it():
    begun, go_on, finished = threading.Barrier(CORE_COUNT + 1), threading.Event(), []

    def read(tile):
        if tile < CORE_COUNT:
            begun.wait(60)
        go_on.wait(60)
        finished.append(tile)

    def fail():
        with TilePool() as pool:
            tasks = [pool.submit(read, tile) for tile in range(CORE_COUNT + 1)]
            tasks[-1].add_done_callback(lambda _: go_on.set())  # as it is cancelled
            begun.wait(60)
            raise ValueError("damaged")

    with pytest.raises(ValueError, match="damaged"):
        fail()
    assert sorted(finished) == list(range(CORE_COUNT))
