"""Files that go to the engine through shared memory."""

import asyncio
import os

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from helpers import TINY_BUNDLE, same_score, tiny_photo
from oodgate.api.engine_client import EngineConnection
from oodgate.imaging.header import Header
from oodgate.messages.control import EngineReady
from oodgate.messages.jobs import Job, JobMessage
from oodgate.messages.shared_files import SharedMemory, Slots, contents
from oodgate.messages.sockets import receiving_socket


def test_a_slot_is_the_engines_until_it_answers_or_is_gone(tmp_path):
    inbox, memory = receiving_socket(str(tmp_path / "engine")), SharedMemory()
    engine, slots = EngineReady(str(tmp_path / "engine"), str(TINY_BUNDLE), {}, 0.005), Slots(memory.new_region())

    async def send(connection, ids, cancelled=()):
        jobs = [Job(n, memoryview(b"file %d" % n), Header(1, 1), 0, 0, 1, explain=False, preview=False) for n in ids]
        connection.send(jobs, list(cancelled))
        return msgspec.msgpack.decode(await asyncio.to_thread(inbox.recv), type=JobMessage).jobs

    async def scenario():
        connection = EngineConnection(engine, "front", slots)
        first = await send(connection, range(4097))
        assert [job.id for job in first if not job.place] == [4096]
        connection.answered(7)
        reused, inline = await send(connection, [5000, 5001], cancelled=[8])
        assert (reused.place[0], inline.place, bytes(inline.data)) == (first[7].place[0], None, b"file 5001")
        assert contents(slots.region)[slice(*first[8].place)] == b"file 8"
        connection.close()
        assert all(job.place for job in await send(EngineConnection(engine, "front", slots), range(4096)))

    asyncio.run(scenario())
    assert os.fstat(memory.descriptor).st_blocks > 0
    slots.region.discard()
    assert os.fstat(memory.descriptor).st_blocks == 0


@given(st.lists(st.tuples(st.integers(1, 2**19 - 1), st.booleans()), max_size=40))
def test_files_of_any_size_never_share_a_slot(steps):
    memory = SharedMemory()
    slots, held = Slots(memory.new_region()), []
    for number, (size, frees_the_oldest) in enumerate(steps):
        if frees_the_oldest and held:
            slots.free(held.pop(0)[0])
        file = bytes([number]) * size
        held.append((slots.put(memoryview(file)), file))
    with slots.region.mapped() as mapped:
        assert all(mapped[slice(*place)] == file for place, file in held)
    os.close(memory.descriptor)


def test_a_region_that_small_files_have_filled_takes_large_ones_once_they_are_answered():
    slots, large = Slots(SharedMemory().new_region()), memoryview(bytes(400_000))
    places = list(iter(lambda: slots.put(memoryview(b"small")), None))
    assert slots.put(large) is None
    for place in places:
        slots.free(place)
    assert slots.put(large)


def test_either_way_gives_the_same_prediction(app):
    files = [("file", tiny_photo(seed).ljust(size, b"\0")) for seed in (1001, 1002) for size in (0, 2**19 - 1, 2**19)]
    scores = [reply["ood_score"] for reply in app.post("/predict/batch", files=files).json()["results"]]
    assert scores == [same_score(scores[0])] * 3 + [same_score(scores[3])] * 3
    assert scores[0] != same_score(scores[3])
