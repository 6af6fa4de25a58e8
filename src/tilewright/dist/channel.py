"""All that passes between ranks. Data moves only in batches of point-to-point messages, as bytes.

So NCCL and Gloo run the same algorithms, no subgroups are needed, and no sum is left to a library's own order.
"""

import collections
import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as engine

from tilewright.dist.tracing import note
from tilewright.errors import DistributedError, InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.ops.remembering import Remembered

_SHORT = 120  # bytes that `share` passes in one round
_LENGTH = 8
_joined = collections.Counter[tuple[Any, ...]]()  # Gloo groups of our own, by the name and ranks of the caller's


class Message(NamedTuple):
    peer: int  # a rank of the group
    tensor: Any


class Channel:
    """A process group, and a Gloo group of our own among the same ranks, on which hosts talk without their GPUs."""

    def __init__(self, group: Any) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.calls = 0  # that have got as far as their transfers
        self.decisions = Remembered[Any]()
        self._group, self._host = weakref.ref(group), list[Any]()  # which holds the Gloo group, once there is one
        # Its threads must end before Python does. One that frees a tensor any later aborts the process.
        weakref.finalize(self, self._host.clear)
        backends = dict(pair.split(":") for pair in engine.get_backend_config(group).split(","))
        self._has_nccl = backends.get("cuda", "gloo") != "gloo"
        self._timeout = _timeout_of(group, "cuda" if "cuda" in backends else "cpu")
        self._started: set[Any] = set()
        self._failure: str | None = None

    def is_direct(self, device: Any) -> bool:
        """Whether tensors there travel by the GPUs' own links, and not through the hosts."""
        return self._has_nccl and bool(device.type == "cuda")

    def share(self, data: bytes) -> list[bytes]:
        """Every rank's, in order."""
        if self.size == 1:
            return [data]
        heads = self._gather(len(data).to_bytes(_LENGTH) + data[:_SHORT], _LENGTH + _SHORT)
        lengths = [int.from_bytes(head[:_LENGTH]) for head in heads]
        bodies = self._gather(data, max(lengths)) if max(lengths) > _SHORT else [head[_LENGTH:] for head in heads]
        return [body[:length] for body, length in zip(bodies, lengths, strict=True)]

    @contextlib.contextmanager
    def in_step(self, device: Any) -> Iterator[None]:
        """All ranks enter this round their transfers. One that leaves early would mistake the next call's messages."""
        self.calls += 1
        try:
            if self.size > 1 and self.is_direct(device) and device not in self._started:
                with self.watching():  # NCCL needs every rank in a group's first call
                    engine.all_reduce(torch.zeros(1, device=device), group=self._group())
                self._started.add(device)
            yield
        except BaseException as error:
            if self.size > 1:
                self._failure = self._failure or f"{type(error).__name__}: {error}"
            raise

    def post(self, sends: Iterable[Message], receives: Iterable[Message], step: int = 0) -> "Transfer":
        """Starts them all. Messages between two ranks match in order, and have the same size on both sides.

        Tensors may have any strides, but only contiguous ones need no copy. Those to oneself are not allowed.
        """
        sends, receives = ([each for each in side if each.tensor.numel()] for side in (sends, receives))
        note("post", step, sum(each.tensor.nbytes for each in sends))
        if not (sends or receives):
            return Transfer(self, step, [], [], [])
        device = (sends or receives)[0].tensor.device
        direct = self.is_direct(device)
        wire = device if direct else torch.device("cpu")
        packed = {id(each.tensor): each.tensor for each in sends}  # one tensor often goes to many
        packed = {key: _plain(tensor).to(wire).contiguous() for key, tensor in packed.items()}
        landings = [(_plain(each.tensor), _landing(_plain(each.tensor), wire)) for each in receives]
        outgoing = [(each.peer, _bytes(packed[id(each.tensor)])) for each in sends]
        incoming = [(each.peer, _bytes(landing)) for each, (_, landing) in zip(receives, landings, strict=True)]
        with self.watching():
            works = self._start_on_gpus(outgoing, incoming) if direct else self._start_on_hosts(outgoing, incoming)
        return Transfer(self, step, works, landings, outgoing)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._failure:
            raise DistributedError(
                f"an earlier call on this group failed half-way, so its ranks are out of step ({self._failure}). "
                "Start the job again, or make a new group."
            )
        try:
            yield
        except RuntimeError as error:
            self._failure = str(error).partition("\n")[0]
            raise DistributedError(
                f"rank {self.rank} of {self.size} lost another rank, or waited for it past the group's timeout of "
                f"{self._timeout.total_seconds():g} s. Every rank must make the same calls in the same order, and "
                f"reach the others' hosts, which may take GLOO_SOCKET_IFNAME. torch said: {self._failure}"
            ) from error

    def _start_on_gpus(self, outgoing: list[tuple[int, Any]], incoming: list[tuple[int, Any]]) -> list[Any]:
        group, sides = self._group(), ((engine.irecv, incoming), (engine.isend, outgoing))
        batch = [engine.P2POp(way, data, group=group, group_peer=peer) for way, side in sides for peer, data in side]
        return list(engine.batch_isend_irecv(batch))

    def _start_on_hosts(self, outgoing: list[tuple[int, Any]], incoming: list[tuple[int, Any]]) -> list[Any]:
        host = self._hosts()
        works = [host.recv([data], peer, 0) for peer, data in incoming]
        return works + [host.send([data], peer, 0) for peer, data in outgoing]

    def _gather(self, data: bytes, length: int) -> list[bytes]:
        own = torch.frombuffer(bytearray(data.ljust(length, b"\0")), dtype=torch.uint8)
        table = own.new_empty(self.size, length)
        with self.watching():
            self._hosts().allgather([list(table)], [own]).wait()
        return [row.tobytes() for row in table.numpy()]

    def _hosts(self) -> Any:
        if not self._host:
            # After a new init_process_group, names repeat, and torchrun's store still has the old addresses.
            group: Any = self._group()
            _joined[key := (group.group_name, *engine.get_process_group_ranks(group))] += 1
            store = engine.PrefixStore(f"tilewright/{_joined[key]}", group.get_group_store())
            self._host.append(engine.ProcessGroupGloo(store, self.rank, self.size, self._timeout))
        return self._host[0]


class Transfer:
    def __init__(
        self, channel: Channel, step: int, works: list[Any], landings: list[tuple[Any, Any]], sent: list[Any]
    ) -> None:
        self._channel, self._step, self._works, self._landings, self._sent = channel, step, works, landings, sent

    def wait(self) -> None:
        """With NCCL it is the current stream that waits, and not the host. The transfer then holds no memory."""
        note("wait", self._step)
        with self._channel.watching():
            for work in self._works:
                work.wait()
        for tensor, landing in self._landings:
            if landing.data_ptr() != tensor.data_ptr():
                tensor.copy_(landing)
        self._works, self._landings, self._sent = [], [], []


def _timeout_of(group: Any, device_type: str) -> Any:
    try:
        backend = group._get_backend(torch.device(device_type))
        return getattr(backend, "wrapped_pg", backend).options._timeout  # TORCH_DISTRIBUTED_DEBUG wraps it
    except (AttributeError, RuntimeError) as error:
        raise UnsupportedError(
            f"the group's backend is {engine.get_backend(group)}, but must be NCCL or Gloo. "
            "Make such a group with torch.distributed.new_group(backend=...), and pass it as group."
        ) from error


def _plain(tensor: Any) -> Any:
    """torch cannot copy every type of one byte."""
    return tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor.resolve_conj().resolve_neg()


def _landing(tensor: Any, wire: Any) -> Any:
    if tensor.is_contiguous() and tensor.device == wire:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=wire)


def _bytes(contiguous: Any) -> Any:
    return contiguous.as_strided((contiguous.numel(),), (1,)).view(torch.uint8)


_channels: weakref.WeakKeyDictionary[Any, Channel] = weakref.WeakKeyDictionary()


def channel_of(group: Any) -> Channel:
    """Of a process group, or given None, of all the ranks."""
    if not (engine.is_available() and engine.is_initialized()):
        raise InvalidValueError(
            "there is no process group. Start with torchrun, and call torch.distributed.init_process_group() first."
        )
    group = engine.group.WORLD if group is None else group
    if isinstance(group, int) and group == engine.GroupMember.NON_GROUP_MEMBER:
        raise InvalidValueError(f"rank {engine.get_rank()} is not in the group. Only its members may pass it.")
    if not isinstance(group, engine.ProcessGroup):
        raise InvalidTypeError(f"group is a {type(group).__name__}, but must be a ProcessGroup, or None for all ranks.")
    try:
        engine.get_backend(group)
    except ValueError:
        raise InvalidValueError("the group has been destroyed. Make another with new_group.") from None
    if group not in _channels:
        _channels[group] = Channel(group)
    return _channels[group]
