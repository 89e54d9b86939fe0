"""The window's status bar."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QProgressBar, QStatusBar

from ...client.doctor import Diagnosis
from ...protocol.events import Loaded, ModelInfo
from ...runs.revision import has_recorded_prompt
from ...runs.run import Run
from ...runs.wording import kernels_name
from ...system.units import counted, format_bytes
from ..state.engine import EngineStatus
from ..widgets.actions import action_button
from ..widgets.basics import label, plain_tip, set_tone, show_text
from ..widgets.icons import with_icon

NEARLY_FULL = 0.9
MOST_NAMED = 3
WIDEST_NAME = 230  # pixels
MEMORY = "The memory that the engine holds: the weights, their caches and its buffers."
BESIDE_GPU = " What lies on a GPU is not counted."


class Status(QStatusBar):
    def __init__(self, engine: EngineStatus, eject: QAction) -> None:
        super().__init__(sizeGripEnabled=False)
        self._engine, self._eject = engine, eject
        self.setContentsMargins(10, 0, 10, 0)
        self.loaded, self.context = label(role="muted"), label(role="muted")
        self.eject_button = with_icon(action_button(eject, "status", "Eject"), "power")
        self.placement = label(role="muted", minimumWidth=1)
        self.build = label(role="muted", minimumWidth=1)
        self.diagnosis: Diagnosis | None = None
        self.meter = QProgressBar(maximum=200, textVisible=False, accessibleName="Context used")
        self.meter.setFixedWidth(90)
        self.addWidget(self.loaded)
        self.addWidget(self.eject_button)
        self.addWidget(self.placement)
        self.addWidget(self.build, 1)
        self.build.setIndent(8)
        self.serving = label(tone="good", visible=False)
        self.serving.setContentsMargins(0, 0, 8, 0)
        self.addPermanentWidget(self.serving)
        self.addPermanentWidget(self.context)
        self.addPermanentWidget(self.meter)
        # As high as with the button, so that the page does not move when a model loads.
        self.loaded.setMinimumHeight(self.eject_button.sizeHint().height())
        engine.polled.connect(self.show_engine)
        self.show_engine(None)

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
        self.build.setText(diagnosis.summary)
        lines = [*diagnosis.device_lines(), diagnosis.advice, diagnosis.kernels_problem]
        self.build.setToolTip(plain_tip("\n".join(filter(None, lines))))
        set_tone(self.build, "warning" if diagnosis.unused_gpus else "")

    def show_engine(self, loaded: Loaded | None) -> None:
        is_ejecting = self._engine.ejecting.is_busy
        self._eject.setEnabled(loaded is not None and not is_ejecting)
        self.eject_button.setVisible(loaded is not None)
        self.eject_button.setText("Ejecting…" if is_ejecting else "Eject")
        if loaded is None:
            self.loaded.setText("No model loaded")
            self.loaded.setToolTip("")
            self.placement.hide()
        else:
            self._show_models(loaded)
            self._show_placement(loaded)

    def _show_models(self, loaded: Loaded) -> None:
        models = [model for model in (loaded.target, loaded.draft) if model]
        names = [model.file.removesuffix(".gguf") for model in models]
        text = self.fontMetrics().elidedText(names[0], Qt.TextElideMode.ElideMiddle, WIDEST_NAME)
        if loaded.draft:
            text += " and its draft"
        has_gpu = any(model.gpu_layers for model in models)
        memory = format_bytes(self._engine.memory_bytes) + (" beside the GPU" if has_gpu else "")
        self.loaded.setText(f"{text} · {memory}")
        lines = [f"Loaded: {' and '.join(names)}", MEMORY + (BESIDE_GPU if has_gpu else "")]
        self.loaded.setToolTip(plain_tip("\n".join(lines)))

    def _show_placement(self, loaded: Loaded) -> None:
        target, draft = loaded.target, loaded.draft
        where = "On the CPU"
        if target.gpu_layers or (draft and draft.gpu_layers):
            where = f"Target: {_where(target)}" + (f" · Draft: {_where(draft)}" if draft else "")
        parts = [where, counted(target.threads, "thread")]
        if target.uses_cpu or (draft and draft.uses_cpu):
            parts.append(kernels_name(loaded.build.kernels_used))
        show_text(self.placement, " · ".join(parts))

    def show_server(self, address: str, in_progress: int) -> None:
        text = f"Serving at {address.removeprefix('http://')}"
        if in_progress:
            text += f" · {in_progress} in progress"
        show_text(self.serving, text if address else "")

    def show_run(self, run: Run | None) -> None:
        run = run if run and has_recorded_prompt(run) else None  # else its use is unknown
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
