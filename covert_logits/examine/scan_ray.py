"""A scan's batches on Ray Data."""

import json
import logging
import os
import pickle
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import cast

from ..errors import AssistError
from ..extras import needs
from ..reports.record import Record
from .inputs import Item
from .search import Search

# A dataset is built from one wave of batches at a time, which bounds the driver's memory.
BATCHES_PER_CPU = 64


def on_ray(search: Search, batches: Iterable[list[Item]]) -> Iterator[list[Record]]:
    with _cluster() as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        shared_search, remaining = ray.put(search), iter(batches)

        def work(row: dict[str, bytes]) -> dict[str, str]:
            try:
                records = _fetched(shared_search).batch(pickle.loads(row["batch"]))
            except AssistError as error:  # Ray would bury the message in its own tracebacks
                return {"records": "", "error": str(error)}
            return {"records": json.dumps(records), "error": ""}

        resources = ray.cluster_resources()
        cpus = max(1, int(resources.get("CPU", 1)))
        gpus = int(bool(resources.get("GPU")) and search.holds_a_model)
        while wave := [
            {"batch": pickle.dumps(b)} for b in islice(remaining, BATCHES_PER_CPU * cpus)
        ]:
            dataset = ray.data.from_items(wave, override_num_blocks=min(len(wave), 8 * cpus))
            for row in dataset.map(work, num_gpus=gpus).iter_rows():
                if row["error"]:
                    raise AssistError(row["error"])
                yield json.loads(row["records"])


@lru_cache(maxsize=1)
def _fetched(reference: Hashable) -> Search:
    """Once for each worker, which then keeps its detector and its model."""
    import ray

    return cast(Search, ray.get(reference))


@contextmanager
def _cluster() -> Iterator[ModuleType]:
    """The cluster at RAY_ADDRESS, or else a new one that talks on loopback alone."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    with tempfile.TemporaryDirectory() as home:
        # Unless it finds this file, a new cluster asks cloud metadata servers where it runs,
        # even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        local = {"HOME": home, "USERPROFILE": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with _environment(
            {"RAY_USAGE_STATS_ENABLED": "0", **(local if address == "local" else {})}
        ):
            with needs("ray"):
                import ray.data
            ray.init(address, include_dashboard=False, logging_level="error", log_to_driver=False)
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
