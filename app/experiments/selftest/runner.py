"""Runs the self-test's parts in order, each within its share of five minutes.

Every part has engines of its own, so a device that crashes or hangs costs only that part.
"""

import platform
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...client.doctor import diagnose
from ...protocol.errors import CancelledError, DraftscopeError, EngineDiedError
from ...protocol.events import Progress
from ...protocol.gpu_start import OFF, gpu_choice
from ...protocol.settings import STOCK
from ...system.machine import available_bytes, default_threads, usable_cores
from ...system.progress import Monitor
from . import measurements
from .engines import OutOfTimeError, engine_for
from .generated import size_bytes, write_model
from .results import DeviceResult, SelfTest, ThreadTiming
from .shapes import REAL_SHAPES, Shape, Shapes

TIME_LIMIT_SECONDS = 280  # which leaves room for the start and the clearing up
# What the parts weigh in the time, for each device. Guessed, from two cores.
CHECK_WEIGHT, TIMING_WEIGHT, THREADS_WEIGHT = 1, 4, 4
OVERRUN = 2.5  # a part may take so many times its share of the time that is left
LEAST_SHARE = 0.3  # of that time, for a check, since a GPU may first compile its kernels
QUICK_PASS_MS = 15  # a GPU that runs the target so quickly gets the large one too
LARGE_TARGET_SECONDS = 90  # guessed: to write it to a slow disk, load it and time it
EVERY_COUNT = 16  # of threads; above it, every fourth is timed
BUSY_ADVICE = "If other programs were busy, close them and run the self-test again."
PATH = re.compile(r"(?:[A-Za-z]:\\|(?<![\w.])/)[^\s:'\"]*[\\/]")


def run_self_test(
    monitor: Monitor, shapes: Shapes = REAL_SHAPES, limit_seconds: float = TIME_LIMIT_SECONDS
) -> SelfTest:
    began = time.monotonic()
    monitor.update(Progress("Looking for devices"))
    result, free_bytes = _survey(monitor)
    with tempfile.TemporaryDirectory(prefix="draftscope-", ignore_cleanup_errors=True) as folder:
        SelfTestRun(result, shapes, Path(folder), monitor, began + limit_seconds).run(free_bytes)
    result.problems += (problem for device in result.devices for problem in device.problems())
    result.ok, result.seconds = not result.problems, round(time.monotonic() - began, 1)
    return result


def _survey(monitor: Monitor) -> tuple[SelfTest, dict[str, int]]:
    """A result with no measurements yet, and each GPU's free memory. Stock on the CPU is first."""
    found = diagnose(monitor)
    result = SelfTest(
        build=found.build,
        hardware=found.hardware,
        system_version=platform.mac_ver()[0] or platform.release().partition("-")[0],
        python=platform.python_version(),
        default_threads=default_threads(),
    )
    for kernels in dict.fromkeys((STOCK, found.kernels)):
        cpu = DeviceResult(name="CPU", description=found.hardware.processor, kernels=kernels)
        result.devices.append(cpu)
    names = gpu_choice().replace(",", " ").split()
    gpus = [gpu for gpu in found.devices if gpu.kind != "cpu"]
    gpus = [gpu for gpu in gpus if not names or gpu.name.lower() in names]
    for gpu in gpus:
        description, memory = gpu.description, gpu.total_bytes
        result.devices.append(
            DeviceResult(name=gpu.name, description=description, memory_bytes=memory)
        )
    if found.kernels_problem:
        result.problems.append(impersonal(found.kernels_problem))
    if not gpus:
        is_fault = found.gpu_problem and found.unused_gpus and gpu_choice() != OFF
        sentence = f"No GPU was tested: {found.summary}. {found.gpu_problem}".strip()
        (result.problems if is_fault else result.notes).append(impersonal(sentence))
    return result, {gpu.name: gpu.free_bytes for gpu in gpus}


class SelfTestRun:
    def __init__(
        self, result: SelfTest, shapes: Shapes, folder: Path, monitor: Monitor, deadline: float
    ) -> None:
        self._result, self._shapes, self._folder = result, shapes, folder
        self._monitor, self._deadline = monitor, deadline
        self._gpus = [device for device in result.devices if not device.kernels]
        for_each = CHECK_WEIGHT * len(shapes.slices) + TIMING_WEIGHT
        self._done, self._total = 0, for_each * len(result.devices) + THREADS_WEIGHT
        self._total += TIMING_WEIGHT * bool(self._gpus)

    def run(self, free_bytes: dict[str, int]) -> None:
        """What can fail comes before what only measures."""
        for shape in self._shapes.slices:
            self._check_logits(shape)
        draft = self._generate(self._shapes.draft, is_draft=True)
        target = self._generate(self._shapes.target)
        for device in reversed(self._result.devices):
            self._time(device, self._shapes.target, target, draft, must_end=True)
        self._time_threads(target)
        target.unlink()
        has_time = self._deadline - time.monotonic() > LARGE_TARGET_SECONDS
        if has_time and (gpu := self._gpu_for_large_target(free_bytes)):
            large = self._shapes.large_target
            self._time(gpu, large, self._generate(large), draft, must_end=False)

    def _check_logits(self, shape: Shape) -> None:
        model, reference = self._generate(shape), None
        for device in self._result.devices:
            stage = f"Checking the logits of {shape.name}'s shape on {device.label}"
            with (
                self._part(stage, CHECK_WEIGHT, must_end=True) as deadline,
                engine_for(device, model, None, self._monitor, deadline) as engine,
            ):
                if device.kernels == STOCK:
                    reference = measurements.traced_logits(engine, shape, with_rollback=False)
                if reference is not None:
                    device.logits.append(measurements.check_logits(engine, shape, reference))
        model.unlink()

    def _time(
        self, device: DeviceResult, shape: Shape, target: Path, draft: Path, *, must_end: bool
    ) -> None:
        stage = f"Timing passes, a prompt and the loop of {shape.name}'s shape on {device.label}"
        with (
            self._part(stage, TIMING_WEIGHT, must_end=must_end) as deadline,
            engine_for(device, target, draft, self._monitor, deadline) as engine,
        ):
            device.timings.append(timing := measurements.time_model(engine, shape))
            timing.loop = measurements.time_loop(engine, shape, timing.pass_ms[1])

    def _time_threads(self, target: Path) -> None:
        """Ours and stock take turns at each count, so that noise falls on both alike."""
        stage = "Timing each number of threads"
        with self._part(stage, THREADS_WEIGHT, must_end=False) as deadline, ExitStack() as running:
            engines = {
                device.kernels: running.enter_context(
                    engine_for(device, target, None, self._monitor, deadline)
                )
                for device in reversed(self._result.devices)
                if device.kernels
            }
            for count in thread_counts(usable_cores(), self._result.default_threads):
                times = {name: measurements.time_threads(engines[name], count) for name in engines}
                self._result.threads.append(ThreadTiming(threads=count, pass_ms=times))
        self._result.threads.sort(key=lambda timing: timing.threads)

    def _gpu_for_large_target(self, free_bytes: dict[str, int]) -> DeviceResult | None:
        """The quickest that holds it. The folder of temporary files may be in RAM."""
        needed = size_bytes(self._shapes.large_target)
        if min(shutil.disk_usage(self._folder).free, available_bytes()) < 1.5 * needed:
            return None
        fitting = (gpu for gpu in self._gpus if gpu.timings and free_bytes[gpu.name] > 1.3 * needed)
        quick = [gpu for gpu in fitting if gpu.timings[0].pass_ms[1] < QUICK_PASS_MS]
        return min(quick, key=lambda gpu: gpu.timings[0].pass_ms[1], default=None)

    def _generate(self, shape: Shape, *, is_draft: bool = False) -> Path:
        stage = f"Generating a model of {shape.name}'s shape"
        self._monitor.update(Progress(stage, self._done, self._total))
        path = self._folder / ("draft.gguf" if is_draft else "target.gguf")
        return write_model(path, shape, self._monitor, is_draft=is_draft)

    @contextmanager
    def _part(self, stage: str, weight: int, *, must_end: bool) -> Iterator[float]:
        """Gives its deadline. A failure is noted, and the next part goes on."""
        self._monitor.update(Progress(stage, self._done, self._total))
        now, share = time.monotonic(), min(1, OVERRUN * weight / (self._total - self._done))
        share = max(share, LEAST_SHARE) if must_end else share
        try:
            yield now + share * (self._deadline - now)
        except CancelledError:
            raise
        except OutOfTimeError:
            findings = self._result.problems if must_end else self._result.notes
            findings.append(f"{stage} did not end in its share of the time.")
            if BUSY_ADVICE not in self._result.notes:
                self._result.notes.append(BUSY_ADVICE)
        except DraftscopeError as error:
            log = error.log_tail.splitlines()[-1:] if isinstance(error, EngineDiedError) else []
            said = " Its last words: ".join([str(error), *log]).replace(str(self._folder), "")
            self._result.problems.append(impersonal(f"{stage} failed. {said}"))
        self._done += weight


def thread_counts(cores: int, default: int) -> list[int]:
    """The default first and then the most, in case the time runs out."""
    step = 4 if cores <= 4 * EVERY_COUNT else 16
    counts = (count for count in range(cores, 0, -1) if count <= EVERY_COUNT or count % step == 0)
    return list(dict.fromkeys((default, cores, *counts)))


def impersonal(text: str) -> str:
    """Keeps only the last part of each path. The home folder's name may have spaces in it."""
    for home in (str(Path.home()), Path.home().as_posix()):
        text = text.replace(home, "/home") if len(home) > 1 else text
    return PATH.sub("", text)
