"""The indexes of recently viewed datasets, so that a page of thumbnails lists its folder once."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import BUILT_IN, open_built_in
from dcorlab.data.files import is_within
from dcorlab.data.hub import is_hub_dataset
from dcorlab.data.previews import file_of
from dcorlab.data.samples import Samples
from dcorlab.service.store import Store, inputs, intake, jobs, uses
from dcorlab.service.store.errors import NotFoundError
from dcorlab.service.store.inputs import Input
from dcorlab.specs.reading import split_options

NamedEntry = tuple[str, Input | None]  # a dataset's name, and its entry unless it is built in

_MOST_KEPT = 8
_CHECK_SECONDS = 2  # of new or changed images; a job checks the rest
_QUICK_SECONDS = 0.25
_QUICKLY_INDEXED = 10_000  # samples


@dataclass
class _Index:
    images: Samples
    seconds: float  # that it took to make
    made: float = field(default_factory=time.monotonic)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {sample: position for position, sample in enumerate(self.images.ids)}

    @property
    def is_worth_renewing(self) -> bool:
        """A large folder takes at most a tenth of the server's time, however often it is asked for."""
        return self.seconds < _QUICK_SECONDS or time.monotonic() - self.made > 10 * self.seconds


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    index: _Index | None = None


class OpenDatasets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._decoders = threading.Semaphore(2)
        self._slots: OrderedDict[tuple[str | None, ...], _Slot] = OrderedDict()

    def find(self, name: str) -> Input | None:
        """The user's dataset `name`, or None for a built-in one."""
        return None if name in BUILT_IN else inputs.get(self._store, "dataset", name)

    def read_by(self, job_id: str) -> NamedEntry:
        """The job's own dataset, whatever has its name now. One in the trash still serves."""
        with self._store.database.read() as connection:
            job = jobs.find_row(connection, job_id)
            name = job.spec.get("dataset") or ""
            is_certain = uses.binding_of(connection, job_id, "dataset", name).options is not None
        if name in BUILT_IN:
            return name, None
        entry = inputs.bound(self._store, job_id, "dataset", name, from_trash=True)
        if is_hub_dataset(name):
            path, options = split_options(name)
            entry = Input("dataset", name, {"options": options.model_dump()}, path=path, id=name)
        if entry and not is_certain and (samples := self.images(name, entry)) is not None:
            is_certain = samples.fingerprint == (job.provenance or {}).get("dataset_fingerprint")
        if entry is None or not is_certain:
            raise NotFoundError(f"Job {job_id} read no dataset that is still here.")
        return name, entry

    def remember(self, entry: Input, images: Samples) -> None:
        self._slot(entry.name, entry).index = _Index(images, seconds=0)

    def images(self, name: str, entry: Input | None, *, renew: bool = False) -> Samples | None:
        """None for a set that has yet to be downloaded. `renew` looks for changes in a registered folder."""
        index = self._index(name, entry, renew and entry is not None and entry.path is not None)
        return index.images if index else None

    def at_hand(self, name: str, *, renew: bool = False) -> Samples | None:
        """The samples, unless a request would have to wait for a download or for a large index."""
        entry = self.find(name)
        if entry and entry.details["images"] > _QUICKLY_INDEXED and self._slot(name, entry).index is None:
            return None
        return self.images(name, entry, renew=renew)

    def locate(self, name: str, entry: Input | None, sample: str) -> tuple[Samples, int]:
        """The dataset, and the position in it of a sample whose file may be read."""
        index = self._index(name, entry, renew=False)
        if index and sample not in index.positions and entry and entry.path:
            index = self._index(name, entry, renew=True)
        if index is None or sample not in index.positions:
            raise NotFoundError(f"{name} has no sample {sample!r} on this machine.")
        file = file_of(index.images, index.positions[sample])
        if entry and file:
            # The cache may have been pruned, of an archive's files or of those that a table held.
            inputs.dataset_folder(self._store, entry)
            if not file.exists():
                self._index(name, entry, renew=True)
            extracted = self._store.settings.cache_dir / "extracted"
            if entry.roots is not None and not is_within(file, [*entry.roots, extracted]):
                raise InputError(f"{sample!r} is a link that leads outside the data roots.")
        return index.images, index.positions[sample]

    @contextmanager
    def decoding(self, name: str, entry: Input | None, sample: str) -> Iterator[tuple[Samples, int]]:
        """As `locate`, for so few requests at once that large files cannot fill the memory."""
        found = self.locate(name, entry, sample)
        with self._decoders:
            yield found

    def _index(self, name: str, entry: Input | None, renew: bool) -> _Index | None:
        slot = self._slot(name, entry)
        if (index := slot.index) and not renew:
            return index
        with slot.lock:
            if slot.index is None or (renew and slot.index.is_worth_renewing):
                started = time.monotonic()
                slot.index = None
                if (images := self._open(name, entry)) is not None:
                    slot.index = _Index(images, time.monotonic() - started)
            return slot.index

    def _open(self, name: str, entry: Input | None) -> Samples | None:
        if entry is None:
            return open_built_in(name, self._store.settings.cache_dir)
        return intake.read_dataset(self._store, entry, entry.options, _CHECK_SECONDS)[1]

    def _slot(self, name: str, entry: Input | None) -> _Slot:
        key = (entry.name, entry.id, entry.options.model_dump_json()) if entry else (name,)
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            if len(self._slots) > _MOST_KEPT:
                self._slots.popitem(last=False)
        return slot
