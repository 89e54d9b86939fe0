"""An engine's process for one device, which the self-test gives up on at a deadline."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...client.process import EngineProcess
from ...protocol.gpu_start import GPU_VARIABLE, OFF
from ...protocol.pipe import EngineJob, Load, Report
from ...protocol.requests import Setup
from ...protocol.settings import STOCK, Placement
from ...system.progress import Monitor
from .results import DeviceResult

CONTEXT = 1024

Wanted = TypeVar("Wanted")


class OutOfTimeError(Exception):
    pass


@dataclass
class TimedEngine:
    process: EngineProcess
    monitor: Monitor
    deadline: float  # by time.monotonic

    @property
    def left_ms(self) -> float:
        return 1000 * (self.deadline - time.monotonic())

    def run(self, job: EngineJob) -> list[Report]:
        reports = []
        with closing(self.process.run(job, self.monitor.cancel, patience_seconds=0)) as running:
            for report in running:
                if self.left_ms < 0:
                    raise OutOfTimeError
                reports += [report] if report else []
        return reports

    def ask(self, job: EngineJob, kind: type[Wanted]) -> Wanted:
        return next(report for report in self.run(job) if isinstance(report, kind))


@contextmanager
def engine_for(
    device: DeviceResult, target: Path, draft: Path | None, monitor: Monitor, deadline: float
) -> Iterator[TimedEngine]:
    """Its data folder is the models' own, so that it neither reads nor leaves a calibration."""
    layers = 0 if device.kernels else -1
    placement = Placement(
        context=CONTEXT,
        gpu_layers=layers,
        draft_gpu_layers=layers,
        cpu_experts=0,
        kernels="stock" if device.kernels == STOCK else "auto",
        prompt_cache_mb=0,
    )
    setup = Setup(target=str(target), draft=str(draft) if draft else None, placement=placement)
    environment = {GPU_VARIABLE: device.name if layers else OFF}
    with closing(EngineProcess(DRAFTSCOPE_HOME=str(target.parent), **environment)) as process:
        engine = TimedEngine(process, monitor, deadline)
        engine.run(Load(setup))
        yield engine
