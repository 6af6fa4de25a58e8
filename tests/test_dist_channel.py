"""Messages, agreement and the loss of a rank."""

import os
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as engine

import tilewright as tw
from tests.ranks import DEVICES, Died, Ranks, ranks, refusal
from tilewright.dist.agreement import Meeting, decided
from tilewright.dist.channel import Channel, Message, channel_of


def _ring(group, device):
    channel = channel_of(group)
    rank, after, before = channel.rank, (channel.rank + 1) % 3, (channel.rank - 1) % 3

    def made(rank):
        values = torch.arange(12.0, device=device).reshape(3, 4) + rank
        return [values.T, values.to(torch.float8_e4m3fn), values[:0], values[1, 1], (values * 1j).conj()]

    landed = [torch.zeros(each.shape, dtype=each.dtype, device=device) for each in made(rank)]
    landed[1] = landed[1].T.contiguous().T
    with tw.dist.trace() as events:
        channel.post([Message(after, t) for t in made(rank)], [Message(before, t) for t in landed], 7).wait()
    for found, wanted in zip(landed, made(before), strict=True):
        assert torch.equal(found.to(torch.complex64), wanted.to(torch.complex64))
    return [event[:3] for event in events], channel.share(b"ab" * (100 * rank))


@pytest.mark.parametrize("device", DEVICES)
def test_messages_of_any_type_and_strides_arrive(device):
    for events, shared in ranks(3).run(_ring, device):
        assert events == [("post", 7, 48 + 12 + 4 + 96), ("wait", 7, 0)]
        assert shared == [b"", b"ab" * 100, b"ab" * 200]


def _meet(group, act):
    with Meeting(channel_of(group), "a test") as meeting:
        act(meeting)
    return meeting.everyones


def _meetings(group):
    rank = group.rank()

    def fail(error):
        if rank == 2:
            raise error

    return (
        refusal(_meet, group, lambda meeting: meeting.same("k", 8 + (rank == 1))),
        refusal(_meet, group, lambda _: fail(tw.UnsupportedError("x is odd."))),
        refusal(_meet, group, lambda _: fail(KeyError("y"))),
        _meet(group, lambda meeting: setattr(meeting, "own", rank * 10)),
        [decided(channel_of(group), "a key", lambda turn=turn: [rank, turn]) for turn in range(2)],
    )


def test_all_ranks_raise_the_same_error_and_can_go_on():
    first, *others = ranks(4).run(_meetings)
    assert others == [first] * 3
    differing, refused, failed, told, decisions = first
    assert issubclass(differing[0], ValueError) and "on k: it is 8 on ranks 0, 2, 3, 9 on rank 1." in differing[1]
    assert refused == (tw.UnsupportedError, "on rank 2, x is odd.")
    assert failed[0] is tw.DistributedError and "KeyError" in failed[1]
    assert told == [0, 10, 20, 30] and decisions == [[0, 0], [0, 0]]


def _lose(group, how):
    _meet(group, lambda _: None)
    if group.rank() == 1:
        return os._exit(1) if how == "dies" else None
    start = time.monotonic()
    return refusal(_meet, group, lambda _: None), time.monotonic() - start, refusal(_meet, group, lambda _: None)


@pytest.mark.parametrize("how", ["dies", "never calls"])
def test_a_lost_rank_ends_in_an_error(how):
    with Ranks(2, timeout=8) as pool:
        ((kind, message), seconds, (_, later)), lost = pool.outcomes(_lose, how)
    assert lost is (Died if how == "dies" else None)
    assert kind is tw.DistributedError and "timeout of 8 s" in message and seconds < 60
    assert "out of step" in later


def _groups(group):
    rank, told = group.rank(), []
    for _ in range(2):  # on one store, as after destroy_process_group and a new init under torchrun
        time.sleep(0.3 * rank)
        told.append(Channel(group).share(b"%d" % rank))
        engine.barrier()
    time.sleep(0.3 * (1 - rank))
    told.append(Channel(group).share(b"%d" % rank))
    told.append(channel_of(other := engine.new_group(backend="cuda:gloo")).share(b"%d" % rank))
    engine.destroy_process_group(other)
    return told, refusal(channel_of, other)[1]


def test_groups_may_come_and_go():
    with Ranks(2, timeout=20) as pool:
        for told, message in pool.outcomes(_groups):
            assert told == [[b"0", b"1"]] * 4 and "destroyed" in message


_EXITING = """
import atexit, os, sys
threads = lambda: len(os.listdir("/proc/self/task"))
atexit.register(lambda: print(before, during, threads()))  # which runs last
import torch.distributed as engine
from tilewright.dist.channel import channel_of
engine.init_process_group("gloo", init_method=sys.argv[1], rank=0, world_size=1)
before, channel = threads(), channel_of(None)
channel._gather(b"a", 1)
during = threads()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_our_gloo_threads_end_before_python_does(tmp_path):
    command = [sys.executable, "-c", _EXITING, (tmp_path / "store").as_uri()]
    before, during, after = map(int, subprocess.run(command, capture_output=True, check=True).stdout.split())
    assert before == after < during


def test_another_backend_is_refused_by_name():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    engine.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        with pytest.raises(tw.UnsupportedError, match="backend is fake, but must be NCCL or Gloo"):
            channel_of(None)
    finally:
        engine.destroy_process_group()


def test_a_missing_group_is_named():
    with pytest.raises(tw.InvalidValueError, match="init_process_group"):
        channel_of(None)
