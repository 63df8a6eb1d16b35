"""Runs Dask's scheduler in the driver process. Only holders of this run's TLS keys can connect."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from ipaddress import ip_address

import dask
import psutil
from distributed import Client
from distributed.utils import get_ip_interface

from prefilter.cluster.gpus import GpuLocalCluster
from prefilter.cluster.settings import ClusterSettings
from prefilter.cluster.tls import EofTolerantSecurity
from prefilter.errors import InputError

LOOPBACK = "127.0.0.1"

WORKER_PROCESS_ENVIRONMENT = {
    # Each worker has one core. Dask lets inherited values win, and PBS sets OMP_NUM_THREADS to the job's core count.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # With Dask's trim threshold of 64 KiB, glibc maps and unmaps every large array: 2,000 page faults for each chain.
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}

_DASK_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # The runner retries tasks itself.
    "distributed.scheduler.worker-ttl": "10 minutes",
    # This long after a local worker's death, Dask drops that worker if it happens to be restarting again.
    "distributed.deploy.lost-worker-timeout": "52w",
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    # At their default intervals, these monitors cost the idle driver several percent of a core.
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.client.heartbeat": "60s",
    "distributed.client.scheduler-info-interval": "1h",
    "distributed.scheduler.active-memory-manager.start": False,
}


@contextmanager
def start_scheduler(settings: ClusterSettings) -> Iterator[Client]:
    """Yield the client of a cluster without workers. `client.cluster.scale` adds single-threaded local processes."""
    config = dict(_DASK_CONFIG)
    if settings.scratch and not settings.pools:
        config["temporary-directory"] = os.path.expandvars(settings.scratch)
    with (
        dask.config.set(config),
        _preserve_process_state(),
        GpuLocalCluster(
            settings,
            n_workers=0,
            threads_per_worker=1,
            processes=True,
            host=_find_listen_address(settings),
            dashboard_address=f"{LOOPBACK}:{settings.dashboard_port}",
            scheduler_kwargs={"dashboard": False},  # `open_dashboard` loads Bokeh on demand.
            scheduler_sync_interval="1h",
            security=EofTolerantSecurity.temporary(),
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        os.environ.update(WORKER_PROCESS_ENVIRONMENT)
        yield client


def _find_listen_address(settings: ClusterSettings) -> str:
    """Return the scheduler's IP address: loopback for local workers, and otherwise one that other nodes can reach."""
    if not settings.pools:
        return LOOPBACK
    if settings.interface:
        try:
            return get_ip_interface(settings.interface)
        except ValueError as error:
            raise InputError("interface", str(error)) from None
    interfaces_by_address = _list_network_addresses()
    host_name = socket.gethostname()
    # The host name often resolves to a loopback address, such as Debian's 127.0.1.1.
    with suppress(OSError):
        host_address = socket.gethostbyname(host_name)
        if host_address in interfaces_by_address:
            return host_address
    if len(interfaces_by_address) > 1:
        choices = ", ".join(f"{interface} ({address})" for address, interface in interfaces_by_address.items())
        raise InputError(
            "interface",
            f"the host name {host_name} does not resolve to a network address of this node; set interface to the one"
            f" that the compute nodes can reach: {choices}, or lo if the jobs run on this node",
        )
    return next(iter(interfaces_by_address), LOOPBACK)


def _list_network_addresses() -> dict[str, str]:
    """Return the interface name for each IPv4 address that is up and is neither loopback nor link-local."""
    active_interfaces = {name for name, statistics in psutil.net_if_stats().items() if statistics.isup}
    return {
        entry.address: name
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in active_interfaces
        and entry.family == socket.AF_INET
        and not ip_address(entry.address).is_loopback
        and not ip_address(entry.address).is_link_local
    }


@contextmanager
def _preserve_process_state() -> Iterator[None]:
    """Keep workers from rerunning the caller's script, and restore the environment and log level that Dask changes.

    `multiprocessing` imports the main module in each process that it spawns, unless its spec is named `__main__`.
    """
    main_module = sys.modules["__main__"]
    original_spec = getattr(main_module, "__spec__", None)
    nanny_environment = dask.config.get("distributed.nanny.pre-spawn-environ")
    variable_names = [*nanny_environment, *WORKER_PROCESS_ENVIRONMENT, "PYTHONHASHSEED", "__DASK_PARENT_PID"]
    original_environment = {name: os.environ.get(name) for name in variable_names}
    dask_logger = logging.getLogger("distributed")
    original_level = dask_logger.level
    main_module.__spec__ = ModuleSpec("__main__", None)
    dask_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        dask_logger.setLevel(original_level)
        main_module.__spec__ = original_spec
        for name, value in original_environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
