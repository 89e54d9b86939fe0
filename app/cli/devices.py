"""`draftscope doctor` and `draftscope rpc-server`."""

from typing import Annotated

from msgspec.structs import asdict
from typer import Argument, Option

from ..client.doctor import diagnose
from ..client.process import run_apart
from ..protocol.pipe import Serve
from ..protocol.requests import well_formed
from ..protocol.settings import MAX_THREADS, Placement, rpc_servers, split_address
from ..system import cache_folder
from ..system.machine import default_threads
from ..system.units import counted, format_bytes
from .flags import JsonFlag, KernelsFlag, RpcFlag
from .terminal import monitored, print_json, say, show


def doctor(rpc: RpcFlag = None, as_json: JsonFlag = False) -> None:
    """Show the build, devices, memory and folders."""
    placement = Placement(rpc=rpc_servers(rpc or ()))
    placement.check()
    with monitored() as (monitor, _):
        found = diagnose(monitor, placement.rpc)
    cache_path, cache_bytes = well_formed(str(cache_folder.folder())), cache_folder.size_bytes()
    if as_json:
        folders = found.folders | {"prompt_cache": cache_path}
        print_json(asdict(found) | {"folders": folders, "prompt_cache_bytes": cache_bytes})
        return
    build, hardware = found.build, found.hardware
    lines = [
        f"Draftscope {build.draftscope}, llama-cpp-python {build.llama_cpp_python}",
        f"{found.summary}, {'with' if build.rpc else 'without'} RPC. {found.advice}".strip(),
        f"CPU kernels: {found.kernels}. {found.kernels_problem}".strip(),
        f"Features: {build.features}",
        f"Machine: {hardware.system}, {counted(hardware.usable_cores, 'usable core')}, "
        f"{format_bytes(hardware.memory_bytes)} of memory",
        "Devices:",
        *(f"  {line}" for line in found.device_lines()),
        "Folders:",
        *(f"  {name}: {path}" for name, path in found.folders.items()),
        f"  prompt cache: {cache_path} ({format_bytes(cache_bytes)})",
    ]
    show(*lines)


def rpc_server(
    address: Annotated[str, Argument(help="HOST:PORT to listen on.")] = "127.0.0.1:50052",
    threads: Annotated[
        int | None, Option(min=1, max=MAX_THREADS, help="Default: the usable performance cores.")
    ] = None,
    kernels: KernelsFlag = "auto",
) -> None:
    """Lend this machine's GPUs, or its CPU, to another's --rpc. For trusted networks only."""
    split_address(address)
    say(
        f"Starting llama.cpp's RPC server on {address}. It has no authentication or encryption, "
        "and whoever reaches it can take over this machine: keep it to a trusted network."
    )
    with monitored() as (monitor, _):
        for _report in run_apart(Serve(address, threads or default_threads(), kernels), monitor):
            pass
