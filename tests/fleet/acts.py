"""The misbehaving tasks, as a whole engine takes them."""

import os
import uuid
from dataclasses import dataclass, field

from graphkiln.store.digests import key_of
from tests.service.worker_tasks import Act


@dataclass(frozen=True)
class KeyedAct(Act):
    key: str = field(default_factory=lambda: key_of(act=uuid.uuid4().hex))

    def find(self, store):
        return None

    def run(self, store, progress):
        if self.action == "crash once" and not self.file.exists():
            self.file.touch()
            os.abort()
        return super().run(store, progress)
