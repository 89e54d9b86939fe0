"""The status bar: where the model runs, and how full the context is."""

from PySide6.QtWidgets import QStatusBar

from ..core.events import Loaded
from ..core.run import Run
from ..core.units import counted
from .widgets import label


class Status(QStatusBar):
    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self.setContentsMargins(10, 0, 10, 0)
        self.placement, self.context = label("No model loaded", "muted"), label(role="muted")
        self.addWidget(self.placement, 1)
        self.addPermanentWidget(self.context)

    def show_engine(self, loaded: Loaded | None) -> None:
        if loaded is None:
            self.placement.setText("No model loaded")
            return
        target, where = loaded.target, "CPU-only build"
        if loaded.build.gpu_offload:
            where = f"GPU: {target.gpu_layers} of {target.layers + 1} layers"
        self.placement.setText(f"{where} · {counted(target.threads, 'thread')}")

    def show_run(self, run: Run | None) -> None:
        context = run.started.engine.target.context if run else 0
        self.context.setText(f"Context {run.context_used:,} of {context:,}" if run else "")
