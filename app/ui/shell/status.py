"""The window's status bar."""

from PySide6.QtWidgets import QProgressBar, QStatusBar

from ...client.doctor import Diagnosis
from ...protocol.events import Loaded, ModelInfo
from ...runs.run import Run
from ...runs.wording import kernels_name
from ...system.units import counted
from ..widgets.basics import label, plain_tip, set_tone, show_text

NEARLY_FULL = 0.9
MOST_NAMED = 3


class Status(QStatusBar):
    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self.setContentsMargins(10, 0, 10, 0)
        self.placement, self.context = label("No model loaded", "muted"), label(role="muted")
        self.build = label(role="muted", minimumWidth=1)
        self.diagnosis: Diagnosis | None = None
        self.meter = QProgressBar(maximum=200, textVisible=False, accessibleName="Context used")
        self.meter.setFixedWidth(90)
        self.addWidget(self.placement)
        self.addWidget(self.build, 1)
        self.serving = label(tone="good", visible=False)
        self.serving.setContentsMargins(0, 0, 8, 0)
        self.addPermanentWidget(self.serving)
        self.addPermanentWidget(self.context)
        self.addPermanentWidget(self.meter)

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
        self.build.setText(f"· {diagnosis.summary}")
        lines = [*diagnosis.device_lines(), diagnosis.advice, diagnosis.kernels_problem]
        self.build.setToolTip(plain_tip("\n".join(filter(None, lines))))
        set_tone(self.build, "warning" if diagnosis.unused_gpus else "")

    def show_engine(self, loaded: Loaded | None) -> None:
        if loaded is None:
            self.placement.setText("No model loaded")
            return
        target, draft = loaded.target, loaded.draft
        where = "On the CPU"
        if target.gpu_layers or (draft and draft.gpu_layers):
            where = f"Target: {_where(target)}" + (f" · Draft: {_where(draft)}" if draft else "")
        parts = [where, counted(target.threads, "thread")]
        if target.uses_cpu or (draft and draft.uses_cpu):
            parts.append(kernels_name(loaded.build.kernels_used))
        self.placement.setText(" · ".join(parts))

    def show_server(self, address: str, in_progress: int) -> None:
        text = f"Serving at {address.removeprefix('http://')}"
        if in_progress:
            text += f" · {in_progress} in progress"
        show_text(self.serving, text if address else "")

    def show_run(self, run: Run | None) -> None:
        context = run.started.engine.target.context if run else 0
        share = min(1.0, run.context_used / max(1, context)) if run else 0.0
        self.context.setText(f"Context {run.context_used:,} of {context:,}" if run else "")
        set_tone(self.context, "warning" if share > NEARLY_FULL else "")
        self.meter.setValue(round(share * self.meter.maximum()))
        self.meter.setVisible(run is not None)


def _where(model: ModelInfo) -> str:
    if not model.gpu_layers:
        return "CPU"
    names = [device.partition(" (")[0] for device in model.devices]
    devices = ", ".join(names) if len(names) <= MOST_NAMED else counted(len(names), "device")
    where = f"{model.gpu_layers} of {model.layers + 1} layers on {devices}"
    return f"{where}, experts of {model.cpu_experts} on the CPU" if model.cpu_experts else where
